#include "storage/torch/tar_header.h"

#include <string.h>

enum { SIZE_OFFSET = 124, SIZE_BYTES = 12 };

el_tar_member el_tar_member_of(const char header[EL_TAR_BLOCK_BYTES])
{
    el_tar_member member = {0};
    memcpy(member.name, header, EL_TAR_NAME_BYTES);
    const char *digit = header + SIZE_OFFSET;
    const char *end = digit + SIZE_BYTES;
    while (digit < end && *digit == ' ')
        digit++;
    for (; digit < end && *digit >= '0' && *digit <= '7'; digit++)
        member.bytes = member.bytes * 8 + (uint64_t)(*digit - '0');
    member.padded_bytes = member.bytes + -member.bytes % EL_TAR_BLOCK_BYTES;
    return member;
}
