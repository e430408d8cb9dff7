find_package(GTest CONFIG REQUIRED)

# One program for each folder.
