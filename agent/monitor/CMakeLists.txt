# The page is one text, so that the server needs no other file and a report stands alone.
foreach(part html css js)
  file(READ dashboard.${part} ${part})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS dashboard.${part})
endforeach()
string(REPLACE "/*CSS*/" "${css}" html "${html}")
string(REPLACE "/*JS*/" "${js}" html "${html}")
string(HEX "${html}" bytes)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
file(CONFIGURE OUTPUT page_bytes.c CONTENT "const unsigned char el_page_bytes[] = {${bytes} 0};\n")

elastic_module(el_monitor
  SOURCES access.c event_reader.c metrics.c page.c progress.c server.c status.c timeline.c
          "${CMAKE_CURRENT_BINARY_DIR}/page_bytes.c"
  PUBLIC el_rendezvous
  PRIVATE PkgConfig::MICROHTTPD)
