add_executable(gradatim-bench main.cpp matmul_rate.cpp recording.cpp recurrences.cpp workloads.cpp)
target_include_directories(gradatim-bench PRIVATE ../examples)
target_link_libraries(gradatim-bench PRIVATE gradatim gradatim_hub_internal gradatim_internal DNNL::dnnl)
gradatim_unity(gradatim-bench)
