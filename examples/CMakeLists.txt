# The examples see the public headers alone.
add_executable(gradatim-demo demo.cpp)
target_link_libraries(gradatim-demo PRIVATE Gradatim::gradatim)

add_executable(gradatim-cnn cnn.cpp)
target_link_libraries(gradatim-cnn PRIVATE Gradatim::gradatim)

add_executable(gradatim-recurrences recurrences.cpp)
target_link_libraries(gradatim-recurrences PRIVATE Gradatim::gradatim)
