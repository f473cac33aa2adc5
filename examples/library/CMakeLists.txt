# cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.22)
project(predict LANGUAGES C Fortran)
find_package(dtrain REQUIRED)

add_executable(predict_c predict.c)
target_link_libraries(predict_c PRIVATE dtrain::dtrain)

add_executable(predict_fortran predict.f90)
target_link_libraries(predict_fortran PRIVATE dtrain::fortran)
