pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each unit/test_NAME.c is a cmocka program.
file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE dt_config dt_weights PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()

add_subdirectory(fuzz)
add_subdirectory(library)

# Run under mpirun by e2e/test_comm.py.
add_executable(drill ranks/drill.c)
target_link_libraries(drill PRIVATE dt_comm)
add_library(mock-nccl MODULE ranks/mock_nccl.c)
add_dependencies(drill mock-nccl)

# Each e2e/test_NAME.py is a test, and so are its cases that need a GPU, which then show as skipped without one.
find_package(Python3 COMPONENTS Interpreter)
file(GLOB e2e_tests CONFIGURE_DEPENDS e2e/test_*.py)
# A group with any skipped case shows as skipped, and CTest ends with what those groups left out.
set(skip_log ${CMAKE_CURRENT_BINARY_DIR}/skipped.txt)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/CTestCustom.cmake CONTENT [[
set(CTEST_CUSTOM_PRE_TEST "\"@CMAKE_COMMAND@\" -E rm -f \"@skip_log@\"" "\"@CMAKE_COMMAND@\" -E touch \"@skip_log@\"")
set(CTEST_CUSTOM_POST_TEST "\"@CMAKE_COMMAND@\" -E cat \"@skip_log@\"")
]] @ONLY)
function(add_e2e_test name source marks)
  add_test(NAME ${name} COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/e2e/run_file.py ${name} ${skip_log}
                                ${source} -m ${marks} -q -p no:cacheprovider --basetemp ${CMAKE_CURRENT_BINARY_DIR}/${name} ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT DTRAIN=$<TARGET_FILE:dtrain> SKIP_RETURN_CODE 77 TIMEOUT 900)
endfunction()
# Groups take turns on one GPU, and ranks that wait for each other there are slow. So these go in shards.
set(long_on_a_gpu e2e_exchanges e2e_pytorch e2e_ranks e2e_resume)
if(Python3_FOUND)
  foreach(source ${e2e_tests})
    get_filename_component(name ${source} NAME_WE)
    string(REPLACE test_ e2e_ name ${name})
    add_e2e_test(${name} ${source} "not gpu")
    file(STRINGS ${source} gpu_cases REGEX "mark\\.gpu|[(, ](device|flavour)[,)]")
    if(name IN_LIST long_on_a_gpu)
      foreach(shard RANGE 1 3)
        add_e2e_test(${name}_${shard}_gpu ${source} gpu --shard=${shard}/3)
      endforeach()
    elseif(gpu_cases)
      add_e2e_test(${name}_gpu ${source} gpu)
    endif()
  endforeach()
endif()

# The operation harness, once for each backend. Its tables leave out the fields that a case does not need.
file(GLOB ops_sources CONFIGURE_DEPENDS ops/*.c)
add_executable(test_ops ${ops_sources})
target_link_libraries(test_ops PRIVATE dt_net dt_kernels PkgConfig::CMOCKA)
target_compile_options(test_ops PRIVATE -Wno-missing-field-initializers)
target_compile_definitions(test_ops PRIVATE KERNELS_FILE="${CMAKE_CURRENT_SOURCE_DIR}/ops/kernels.txt")
function(add_ops_test name)
  add_test(NAME ${name} COMMAND test_ops ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()
add_ops_test(test_ops_cpu cpu)
# A GPU's large cases keep the reference busy, so they go in shards. Those start first and claim most of the cores:
# beside a full set of other groups they near their time limit.
foreach(shard RANGE 1 7)
  add_ops_test(test_ops_cuda_${shard} cuda --shard ${shard}/7)
  set_tests_properties(test_ops_cuda_${shard} PROPERTIES ENVIRONMENT "OMP_NUM_THREADS=3;OMP_WAIT_POLICY=passive"
                                                         PROCESSORS 2 COST 2000)
endforeach()
# Three threads cut work unevenly on any host. They may outnumber its cores, so they must not spin.
set_tests_properties(test_ops_cpu PROPERTIES ENVIRONMENT "OMP_NUM_THREADS=3;OMP_WAIT_POLICY=passive")

# The longest groups start first, or one of them would end the run alone. A COST must exceed any time limit: from its
# second run on, CTest gives the other groups their seconds as theirs.
set(longest e2e_install e2e_quickstart e2e_comm e2e_exchanges test_ops_cpu e2e_bptrain e2e_docs e2e_dead_ranks e2e_slurm
    e2e_resume e2e_ranks e2e_mixtures e2e_train e2e_sequences e2e_onnx e2e_pytorch e2e_image_examples e2e_library)
foreach(name ${longest})
  if(TEST ${name})
    set_tests_properties(${name} PROPERTIES COST 1000)
  endif()
endforeach()
