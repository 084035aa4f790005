elastic_module(el_torch
  SOURCES alignment.c buffer.c chunks.c distributed.c emit.c file.c literal.c object.c optimizer.c
          pickle.c read.c state_dict.c survey.c tar.c tar_reader.c tensor.c torchscript.c types.c
          value.c write.c zip_writer.c
  PUBLIC el_weights
  PRIVATE ZLIB::ZLIB m)
target_include_directories(el_torch SYSTEM PRIVATE ${ARCHIVE_INCLUDE_DIRS})
