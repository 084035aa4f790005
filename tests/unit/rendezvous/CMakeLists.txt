add_library(rendezvous_fixture STATIC actors.c scene.c server.c)
target_link_libraries(rendezvous_fixture PUBLIC test_support el_rendezvous)
target_include_directories(rendezvous_fixture INTERFACE .)

foreach(name base64 blame convergence etcd membership newcomers rendezvous seating)
  unit_test(${name} rendezvous_fixture)
endforeach()
