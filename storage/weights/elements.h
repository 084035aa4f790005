/* The values of elements of any type. Bytes need not be aligned. */
#ifndef EL_WEIGHTS_ELEMENTS_H
#define EL_WEIGHTS_ELEMENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef double el_element_reader(const uint8_t *element);

/* For a type that el_dtype_bytes knows. Of a pair, such as a complex number, it gives the first. */
el_element_reader *el_element_reader_for(const char *dtype);
/* For the second number of a pair; NULL if the type is none. */
el_element_reader *el_second_reader_for(const char *dtype);
bool el_dtype_is_real(const char *dtype);

/* Any real type becomes F32 or F64, and any type but a pair I64. */
bool el_elements_convertible(const char *from_dtype, const char *to_dtype);
void el_elements_convert(uint8_t *to, const char *to_dtype, const uint8_t *from,
                         const char *from_dtype, size_t count);

#endif
