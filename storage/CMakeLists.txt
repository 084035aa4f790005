elastic_module(el_storage
  SOURCES catalog.c catalog_source.c checkpoint.c doubt_note.c hash.c layout.c local_shards.c
          manifest.c prune.c shard.c shard_file.c store/folder.c store/staging.c store/store.c
  PUBLIC el_common
  PRIVATE PkgConfig::LMDB PkgConfig::XXHASH)

add_subdirectory(weights)
add_subdirectory(torch)
add_subdirectory(source)
if(NOT ELASTIC_LIBRARY_ONLY)
  add_subdirectory(ckpt)
endif()
