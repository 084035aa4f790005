/* Lists image files in the order of torchvision's ImageFolder, less hidden and system files. It
 * opens no file, and asks about one only if it is a link or the file system does not say. */
#ifndef EL_TRAINER_DATA_LISTING_H
#define EL_TRAINER_DATA_LISTING_H

#include "common/base/files.h"
#include "trainer/data/name_list.h"

/* Set the root and zero the rest. */
typedef struct {
    el_path root;
    el_name_list folders; /* paths within the root, tagged with their label */
    el_name_list files;   /* tagged with their folder; flagged if no regular file, as a dead link */
} el_listing;

/* In lower case, with their dots, and then NULL. A name may have one in any case. */
extern const char *const el_image_endings[];
bool el_is_image_name(const char *name);

void el_listing_deinit(el_listing *listing);

/* Adds the sorted names of the folders in `path` to an empty list. */
el_status el_list_folders(const char *path, el_name_list *out, el_error *err);
/* Adds the sorted names of the images that lie in the root itself, to an empty list. Those of which
 * the listing has a namesake, such as a sorted copy or a link, are flagged. */
el_status el_listing_find_loose(const el_listing *listing, el_name_list *out, el_error *err);
/* Adds the images that lie in that folder of the root, at any depth. */
el_status el_listing_add_class(el_listing *listing, const char *name, uint32_t label,
                               el_error *err);

el_status el_listing_path(const el_listing *listing, size_t index, el_path *out, el_error *err);
uint32_t el_listing_label(const el_listing *listing, size_t index);

#endif
