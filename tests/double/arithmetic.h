/* The loops in which the double spends its time. They are built without sanitizers: their callers
 * have checked the ranges. */
#ifndef EL_TESTS_DOUBLE_ARITHMETIC_H
#define EL_TESTS_DOUBLE_ARITHMETIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const float *values;
    size_t row_step, column_step;
} double_matrix;

/* c [rows, columns] += a [rows, depth] times b [depth, columns]; b and c are packed by rows. */
void double_multiply_add(float *c, double_matrix a, const float *b, size_t rows, size_t depth,
                         size_t columns);
/* A negative place stands for a zero that lies outside. */
void double_gather(float *out, const float *values, const int *places, size_t count);
void double_scatter_add(float *out, const float *values, const int *places, size_t count);
/* Keeps 10 bits of each fraction. */
void double_round_to_tf32(float *values, size_t count);
/* The nearest value with 7 bits of fraction, and back. */
uint16_t double_to_bf16(float value);
float double_from_bf16(uint16_t value);
/* Between floats, [count, channels, pixels], and floats or bf16, [count, pixels, channels]. */
void double_transpose(float *plain, void *channels_last, size_t count, size_t channels,
                      size_t pixels, bool bf16, bool to_last);

#endif
