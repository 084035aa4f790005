# Apart from the rest, as elastic-chaos reads its scenarios with it.
elastic_module(el_document SOURCES document.c PUBLIC el_common)

elastic_module(el_job_file
  SOURCES field.c job_file.c keys.c layer_list.c network.c schedule.c settings.c transform_list.c
  PUBLIC el_common el_data el_document el_model)
