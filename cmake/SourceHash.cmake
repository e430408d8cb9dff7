# Run with -P. Writes OUTPUT, which defines source_hash() from LLVM_VERSION and the files SOURCES.
set(hashes ${LLVM_VERSION})
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} hash)
  list(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
file(WRITE ${OUTPUT} "#include \"codegen/source_hash.h\"

std::string_view gradatim::codegen::source_hash() { return \"${hash}\"; }
")
