/* One HTTP download, with its progress on standard error. No token or password travels unencrypted
 * beyond this machine. */
#ifndef EL_SOURCE_DOWNLOAD_H
#define EL_SOURCE_DOWNLOAD_H

#include "common/base/files.h"

enum { EL_HTTP_NOT_FOUND = 404 };

/* What the URL's own server said. The servers that it redirects to are not asked: their tags may
 * look like hashes and be none. */
typedef struct {
    long http_status; /* the last; 0 if there was no answer */
    bool token_withheld;
    char hash[65];   /* its tag for the file, if that is 40 or 64 hexadecimal digits */
    char commit[41]; /* X-Repo-Commit */
} el_http_response;

typedef struct {
    const char *label;
    const char *token;       /* or NULL; only for the URL's own server */
    el_http_response answer; /* of the last run */
} el_download;

/* Waits and asks again while the server is busy, for at most 10 minutes. EL_INVALID if it refuses,
 * and EL_IO if trying again may help. */
el_status el_download_run(el_download *download, const char *url, el_atomic_file *draft,
                          el_error *err);
/* Asks with HEAD for what the last run's answer lacks, as some mirrors of the hub tell a file's
 * hash and commit only so. It is no error if they do not. */
void el_download_complete_answer(el_download *download, const char *url);

#endif
