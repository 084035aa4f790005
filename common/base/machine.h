/* What this machine is called, and what it offers. */
#ifndef EL_COMMON_BASE_MACHINE_H
#define EL_COMMON_BASE_MACHINE_H

#include <stddef.h>
#include <stdint.h>

enum { EL_HOST_NAME_BYTES = 65 };

/* The host name, reduced to characters that are safe in a file name. */
void el_host_name(char out[EL_HOST_NAME_BYTES]);
/* The same in all of a machine's containers, and another after a reboot. 0 if it is not known. */
uint64_t el_boot_hash(void);
/* The cores that this process may run on, or fewer if its cgroup, or one above that, has a CPU
 * limit, which is rounded up. Both versions of cgroups count. */
size_t el_usable_cores(void);
/* The memory that this process can still fill before the machine, or its cgroup or one above that,
 * runs out; SIZE_MAX if nothing says. Beyond that malloc succeeds, and the kernel kills a process.
 */
size_t el_spare_memory_bytes(void);

/* Loops marked EL_VECTOR_LOOP are compiled for several instruction sets, and the best is chosen
 * when the program is loaded. They must give the same bits with each: element-wise arithmetic and
 * integer reductions do. ThreadSanitizer cannot run code that early. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(EL_VECTOR_LOOP)
#define EL_VECTOR_LOOP __attribute__((target_clones("avx512f", "avx2", "default")))
#elif !defined(EL_VECTOR_LOOP)
#define EL_VECTOR_LOOP
#endif

/* For what such a loop calls: each clone gets it in its own instructions. */
#define EL_LOOP_PART static inline __attribute__((always_inline))

/* For a function in a header that kernels call too. */
#ifdef __CUDACC__
#define EL_DEVICE_FUNCTION static inline __device__
#else
#define EL_DEVICE_FUNCTION static inline
#endif

/* Memory aligned for any vector instruction, zeroed; release it with free. NULL on failure. */
void *el_allocate_aligned(size_t bytes);
/* Zeroed too, but the kernel provides the pages only as they are first written. */
void *el_allocate_lazily(size_t bytes);
/* Zeroes memory from either of those, and gives its whole pages back to the kernel. */
void el_discard_pages(void *memory, size_t bytes);
/* A memcpy for bytes that will not be read soon. The C library bypasses the cache only for copies
 * far longer than most tensors, and otherwise reads each line that it is about to overwrite. */
void el_copy_past_cache(void *to, const void *from, size_t bytes);

#endif
