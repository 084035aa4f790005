foreach(name files lines machine options random workdir)
  unit_test(${name} el_common)
endforeach()
target_link_options(test_workdir PRIVATE LINKER:--wrap=flock,--wrap=rename)
