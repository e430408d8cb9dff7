# Run with -P. Writes OUTPUT, which defines FUNCTION, declared in HEADER, from LLVM_VERSION and the
# files SOURCES.
set(hashes ${LLVM_VERSION})
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} hash)
  list(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
file(WRITE ${OUTPUT} "#include \"${HEADER}\"

std::string_view ${FUNCTION}() { return \"${hash}\"; }
")
