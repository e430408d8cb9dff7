add_executable(gradatim-bench main.cpp matmul_rate.cpp recording.cpp workloads.cpp)
target_link_libraries(gradatim-bench PRIVATE gradatim gradatim_internal DNNL::dnnl)
