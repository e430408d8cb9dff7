# Run with -P. Writes OUTPUT, which defines FUNCTION, declared in HEADER, to give the text of INPUT.
file(READ ${INPUT} text)
file(WRITE ${OUTPUT} "#include \"${HEADER}\"

std::string_view ${FUNCTION}() { return R\"embedded(${text})embedded\"; }
")
