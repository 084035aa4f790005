elastic_module(el_data
  SOURCES bad_samples.c canvas.c cifar_file.c cifar_store.c classes.c csv.c dataset.c decode.c
          decode_bmp.c decode_jpeg.c decode_png.c decode_pnm.c decode_tiff.c decode_webp.c devkit.c
          folder_store.c idx.c idx_store.c image.c image_sets.c labelled.c labels.c listing.c
          mat_file.c name_list.c parallel_visit.c resample.c resident.c split_paths.c transform.c
  PUBLIC el_common
  PRIVATE el_torch ZLIB::ZLIB PkgConfig::XXHASH PkgConfig::JPEG PkgConfig::PNG PkgConfig::TIFF
          PkgConfig::WEBP m)
