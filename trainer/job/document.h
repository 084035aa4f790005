/* Reads a JSON file that a person wrote, on any system, perhaps with comments and trailing commas.
 */
#ifndef EL_TRAINER_JOB_DOCUMENT_H
#define EL_TRAINER_JOB_DOCUMENT_H

#include <jansson.h>

#include "common/base/error.h"

/* The file must hold one value, without duplicate keys. Errors name the file, and the line and
 * column where there is one. `copy`, unless NULL, is read in the file's place. */
el_status el_document_read(const char *path, const char *copy, json_t **out, el_error *err);

#endif
