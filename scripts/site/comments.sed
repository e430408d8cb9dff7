# Doxygen's input filter: turns the plain comments of a header into ones that Doxygen reads.

# Notes for other tools, and the labels of closing braces.
s,(//|/\*) (NOLINT|clang-format |namespace).*,,

# Doxygen fails on a friend that is an excluded class.
s/friend detail::.*//

# The first comment describes the file.
1s,^(//|/\*) ,\1 @file\n\1 ,

# `// ---- Title. More` starts a group of declarations.
s,^( *)// ---- ([^.]*)\.? ?(.*),\1// @name \2\n\1// \3\n\1// @{,

# Examples are indented by two spaces, and Markdown wants four.
s,^( *(//|\*))   ,\1       ,

# A comment after code, and one on its own line.
s,([;\,{])  +// ,\1 ///< ,
s,(^|\n)( *)//( |$),\1\2/// ,g
s,^( *)/\* ,\1/** ,
s,\n/\* ,\n * ,
