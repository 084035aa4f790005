#include "rendezvous/base64.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

json_t *el_base64_encode(const char *text)
{
    if (!text) return NULL;
    size_t bytes = strlen(text);
    size_t size = sodium_base64_encoded_len(bytes, sodium_base64_VARIANT_ORIGINAL);
    char *encoded = malloc(size);
    if (!encoded) return NULL;
    json_t *string = json_string_nocheck(sodium_bin2base64(
        encoded, size, (const unsigned char *)text, bytes, sodium_base64_VARIANT_ORIGINAL));
    free(encoded);
    return string;
}

char *el_base64_decode(const char *encoded)
{
    size_t digits = strlen(encoded);
    char *text = calloc(digits + 1, 1);
    if (text && sodium_base642bin((unsigned char *)text, digits, encoded, digits, NULL, NULL, NULL,
                                  sodium_base64_VARIANT_ORIGINAL) == 0)
        return text;
    free(text);
    return NULL;
}
