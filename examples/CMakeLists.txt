# The examples see the public headers alone.
add_executable(gradatim-demo demo.cpp)
target_link_libraries(gradatim-demo PRIVATE Gradatim::gradatim)

add_executable(gradatim-cnn cnn.cpp)
target_link_libraries(gradatim-cnn PRIVATE Gradatim::gradatim)

add_executable(gradatim-recurrences recurrences.cpp)
target_link_libraries(gradatim-recurrences PRIVATE Gradatim::gradatim)

add_executable(gradatim-make-step simulation/make_step.cpp)
target_link_libraries(gradatim-make-step PRIVATE Gradatim::gradatim)

add_executable(gradatim-simulation simulation/simulation.c)
target_link_libraries(gradatim-simulation PRIVATE Gradatim::gradatim m)
