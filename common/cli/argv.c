#include "common/cli/argv.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/text.h"

enum {
    NAME_BYTES = 128,
    TEXT_LIMIT = 200,  /* a longer value is stored as a hash */
    NUMBER_LIMIT = 15, /* a double holds this many digits exactly */
    ENTRY_LIMIT = 256, /* settings go into etcd and into every checkpoint */
    HASHED_BYTES = 1 << 20,
    COMMAND_LINE_BYTES = 8 << 20,
    HASH_TEXT_BYTES = 17,
};

typedef enum {
    ROLE_SETTING,
    ROLE_CREDENTIAL,
    ROLE_SENSITIVE, /* may be a credential, or a setting such as --pad-token */
    ROLE_SWITCH,    /* changes no result, and takes no value */
    ROLE_LOCAL,     /* changes no result */
    ROLE_RESUME,
    ROLE_LENGTH, /* the job knows its epochs by itself */
    ROLE_STEPS,  /* a length, or a setting such as a sampler's steps */
    ROLE_OUTPUT,
    ROLE_WEIGHTS, /* a file, a folder or a hub's name */
    ROLE_INPUT,   /* a file */
    ROLE_DATA,    /* where the samples are on this node */
    ROLE_FOLDER,  /* of inputs or outputs */
    ROLE_FILE,    /* an input or an output */
} role;

/* Shell patterns for names in lower case, with '_' between words. The first match counts. */
static const struct {
    role role;
    const char *patterns;
} roles[] = {
    {ROLE_CREDENTIAL, "token *password* *passwd* *passphrase* *secret* *credential* *apikey "
                      "*api_key *access_key* *private_key *auth_token *access_token *api_token "
                      "hf_token *hub_token wandb_key wandb_token auth authorization"},
    {ROLE_SENSITIVE, "key *_key *_token"},
    {ROLE_SWITCH, "verbose quiet cuda no_cuda use_cuda cpu use_cpu no_mps no_accel pin_mem* "
                  "no_pin_mem* persistent_workers accept_changes fresh auto_resume no_progress* "
                  "disable_tqdm overwrite_output_dir"},
    {ROLE_LOCAL, "local_rank node_rank machine_rank world_size nnodes num_nodes nproc_per_node "
                 "master_addr master_port dist_url dist_backend init_method device devices "
                 "device_id* gpu gpus gpu_id* j workers loaders *num_workers n_workers threads "
                 "*num_threads prefetch_factor log_level log_every* log_interval* log_freq* "
                 "log_steps logging_steps print_every* print_freq* print_interval save_every* "
                 "save_interval* save_freq* save_steps save_total_limit checkpoint_every* "
                 "checkpoint_interval* checkpoint_freq* checkpointing_steps ckpt_every* "
                 "ckpt_interval* keep_checkpoints *cache_dir tmp_dir temp_dir hydra_*"},
    {ROLE_RESUME, "resume resume_from* resume_path"},
    {ROLE_LENGTH, "epochs n_epochs num_epochs max_epochs total_epochs num_train_epochs "
                  "max_time max_seconds"},
    {ROLE_STEPS, "steps num_steps max_steps total_steps max_train_steps iters iterations num_iters "
                 "max_iter max_iters"},
    {ROLE_OUTPUT, "out output outdir outfile *out_dir *out_file *out_path *output_dir *output_file "
                  "*output_path *output_folder work_dir workdir logdir logfile log_dir log_file "
                  "log_path logging_dir save_dir save_path save_to result*_dir result*_file "
                  "result*_path checkpoint_dir ckpt_dir tensorboard_dir run_name exp_name "
                  "experiment_name wandb_* report_to"},
    {ROLE_WEIGHTS, "*name_or_path *pretrained* *teacher* init init_from init_checkpoint "
                   "init_weights base_model* finetune load load_from weights"},
    {ROLE_INPUT, "*config *config_file *config_path cfg *vocab* *tokenizer* input_file "
                 "*train_file *valid*_file *val_file *test_file *eval_file"},
    {ROLE_DATA, "data datadir dataroot root *data_dir *data_root *data_path *data_folder "
                "dataset_dir dataset_root dataset_path *train_dir *val_dir *valid_dir *test_dir "
                "image*_dir input input_dir"},
    {ROLE_FILE, "model_dir"},
    {ROLE_FOLDER, "dir *_dir *directory *folder *_root"},
    {ROLE_FILE, "path *_path file *_file *filename"},
};

/* Lightning's `trainer.max_epochs` is `max_epochs`, but `warmup.epochs` is not `epochs`. */
static const char sections[] = "trainer.* train.* training.* data.* datamodule.* dataloader.* "
                               "loader.* run.* system.* paths.*";
static const char truths[] = "true false yes no 0 1";
static const char resume_words[] = "true false auto last latest";
static const char plain_paths[] = "/* ./* ../* ~ ~*/* . .. */ *://*";
static const char settings_files[] =
    "*.yaml *.yml *.json *.jsonnet *.toml *.ini *.cfg *.conf *.gin "
    "*.py *.args";
static const char other_files[] =
    "*.log *.out *.txt *.csv *.tsv *.jsonl *.parquet *.npy *.npz *.h5 "
    "*.pt *.pth *.ckpt *.safetensors *.bin *.pkl *.onnx *.png *.jpg "
    "*.tar *.gz *.zip";
/* For a file's name or its option's: the program writes it, so its contents change. */
static const char written_files[] =
    "out out[._]* output* log log[._]* *_log *[._]log[._]* save* export* "
    "*result* *metrics* *report* *history* *summary* *stats* *scores* *predictions*";
static const char credential_texts[] = "hf_????????????????????* sk-????????????????* "
                                       "gh[pousr]_????????????????????* *password* *secret* "
                                       "*token[\"'=:]* *key[\"'=:]* bearer?* *:*@*";

static bool matches(const char *patterns, const char *text)
{
    while (*patterns) {
        char pattern[NAME_BYTES];
        size_t length = strcspn(patterns, " ");
        el_format(pattern, sizeof pattern, "%.*s", (int)length, patterns);
        if (fnmatch(pattern, text, FNM_CASEFOLD) == 0) return true;
        patterns += length + (patterns[length] == ' ');
    }
    return false;
}

static void replace_all(char *text, char old, char replacement)
{
    for (; (text = strchr(text, old)); text++)
        *text = replacement;
}

static role role_named(const char *name)
{
    char words[NAME_BYTES];
    el_copy(words, sizeof words, name);
    replace_all(words, '.', '_');
    const char *within = matches(sections, name) ? words + strcspn(name, ".") + 1 : words;
    for (size_t i = 0; i < EL_COUNT(roles); i++)
        if (matches(roles[i].patterns, words) || matches(roles[i].patterns, within))
            return roles[i].role;
    return ROLE_SETTING;
}

/* Hashes */

typedef struct {
    char text[HASH_TEXT_BYTES];
} short_hash;

static void hash_add(crypto_hash_sha256_state *state, const void *bytes, size_t count)
{
    EL_ASSERT(crypto_hash_sha256_update(state, bytes, count) == 0);
}

static short_hash hash_finish(crypto_hash_sha256_state *state)
{
    uint8_t digest[crypto_hash_sha256_BYTES];
    short_hash out;
    EL_ASSERT(crypto_hash_sha256_final(state, digest) == 0);
    sodium_bin2hex(out.text, sizeof out.text, digest, sizeof out.text / 2);
    return out;
}

/* Adds a regular file's size and first bytes. False for anything else: to read a pipe would take
 * what is in it from the program. */
static bool hash_add_file(crypto_hash_sha256_state *state, const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    char block[1 << 14];
    el_format(block, sizeof block, "%jd:", (intmax_t)info.st_size);
    hash_add(state, block, strlen(block));
    ssize_t got = 0;
    for (size_t left = HASHED_BYTES;
         left > 0 && (got = read(fd, block, EL_MIN(left, sizeof block))) > 0; left -= (size_t)got)
        hash_add(state, block, (size_t)got);
    el_close(&fd);
    return got >= 0;
}

/* A model's folder as Hugging Face saves it. */
static bool hash_add_model(crypto_hash_sha256_state *state, const char *folder)
{
    el_path pattern;
    el_error too_long;
    glob_t found = {0};
    bool any = false;
    if (el_path_join(&pattern, folder, "{config.json,*.safetensors,pytorch_model*.bin}",
                     &too_long) == EL_OK &&
        glob(pattern.text, GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            any |= hash_add_file(state, found.gl_pathv[i]);
    globfree(&found);
    return any;
}

/* Values. Each is NULL if memory ran out. */

static json_t *hidden_value(const char *text)
{
    crypto_hash_sha256_state state;
    EL_ASSERT(crypto_hash_sha256_init(&state) == 0);
    hash_add(&state, text, strlen(text));
    return json_sprintf("(a value with the hash %s)", hash_finish(&state).text);
}

static json_t *text_value(const char *text)
{
    /* A URL may be signed, or hold a password. */
    bool may_show = strlen(text) <= TEXT_LIMIT && !matches(credential_texts, text) &&
                    !matches("*://*[?]*", text);
    json_t *value = may_show ? json_string(text) : NULL;
    return value ? value : hidden_value(text);
}

/* 1e-3 is 0.001. A whole number stays text, as 007 may be a name and 1 need not mean 1.0. */
static json_t *plain_value(const char *text)
{
    double number;
    if (strpbrk(text, ".eE") && strlen(text) <= NUMBER_LIMIT && el_parse_real(text, &number))
        return json_real(number);
    return text_value(text);
}

static bool is_file_name(const char *text)
{
    return text && (matches(settings_files, text) || matches(other_files, text));
}

/* `org/model` is a hub's name, and `resnet` a setting even beside a folder of that name. */
static bool is_path(role of, const char *text)
{
    bool names_a_place = of >= ROLE_WEIGHTS;
    return matches(plain_paths, text) || is_file_name(text) ||
           ((names_a_place || strchr(text, '/')) && el_exists(text));
}

typedef enum { USE_UNCHECKED, USE_UNKNOWN, USE_INPUT } path_use;

static path_use use_of(role of, const char *name, const char *path)
{
    if (of == ROLE_WEIGHTS || of == ROLE_INPUT) return USE_INPUT;
    if (of == ROLE_DATA) return is_file_name(path) && el_exists(path) ? USE_INPUT : USE_UNCHECKED;
    if (matches(written_files, name) || matches(written_files, el_path_name(path)))
        return USE_UNCHECKED;
    bool may_be_output = el_ends_with(path, ".json") && !el_exists(path);
    if (matches(settings_files, path) && !may_be_output) return USE_INPUT;
    /* From the tenth on they are likely a shell pattern's, and too many to read. */
    return matches("#??*", name) ? USE_UNCHECKED : USE_UNKNOWN;
}

/* The last part of a path or a URL. */
static json_t *name_value(const char *path)
{
    size_t end = strstr(path, "://") ? strcspn(path, "?") : strlen(path);
    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    char name[2 * TEXT_LIMIT];
    el_format(name, sizeof name, "%.*s", (int)(end - start), path + start);
    return text_value(name);
}

static json_t *path_value(const char *path, path_use use)
{
    crypto_hash_sha256_state state;
    EL_ASSERT(crypto_hash_sha256_init(&state) == 0);
    bool hashed =
        use != USE_UNCHECKED && (hash_add_file(&state, path) || hash_add_model(&state, path));
    short_hash contents = hash_finish(&state);
    json_t *value = json_pack("{s:o, s:s*}", EL_JSON_PATH, text_value(path), EL_JSON_CONTENTS,
                              hashed ? contents.text : NULL);
    if (use != USE_INPUT || json_object_set_new(value, EL_JSON_INPUT, name_value(path)) == 0)
        return value;
    json_decref(value);
    return NULL;
}

static json_t *value_of(el_argv_kind kind, role of, const char *name, const char *text)
{
    if (of == ROLE_SENSITIVE) return hidden_value(text);
    if (of == ROLE_OUTPUT || !is_path(of, text)) return plain_value(text);
    path_use use = use_of(of, name, text);
    /* Nothing checks a plain script's weights or outputs, so only these may be elsewhere. */
    if (kind == EL_ARGV_PLAIN && of != ROLE_DATA && !(use == USE_INPUT && el_exists(text)))
        return text_value(text);
    return path_value(text, use);
}

/* The command line */

typedef struct {
    json_t *settings;
    const char *const *ignored;
    el_argv_kind kind;
    size_t entries, positionals;
    crypto_hash_sha256_state rest; /* of the entries beyond ENTRY_LIMIT */
} description;

static bool is_listed(const description *d, const char *name)
{
    for (const char *const *given = d->ignored; given && *given; given++) {
        char pattern[NAME_BYTES];
        el_copy(pattern, sizeof pattern, *given + strspn(*given, "-"));
        replace_all(pattern, '-', '_');
        if (fnmatch(pattern, name, 0) == 0) return true;
    }
    return false;
}

static bool is_left_out(const description *d, role of, const char *name, const char *text)
{
    if (is_listed(d, name)) return true;
    switch (of) {
    case ROLE_CREDENTIAL:
    case ROLE_SWITCH:
    case ROLE_LOCAL:
    case ROLE_RESUME: return true;
    case ROLE_LENGTH:
    case ROLE_OUTPUT:
    case ROLE_FOLDER: return d->kind == EL_ARGV_IN_PLACE;
    case ROLE_DATA: return matches("*dir *root *path *folder", name) && !is_file_name(text);
    case ROLE_SETTING:
    case ROLE_STEPS:
    case ROLE_SENSITIVE:
    case ROLE_WEIGHTS:
    case ROLE_INPUT:
    case ROLE_FILE: break;
    }
    return false;
}

/* A place that a value does not name may be anywhere, as when a shell pattern lists the data. */
static bool add_to_rest(description *d, const char *name, const json_t *value)
{
    const json_t *counted =
        json_is_object(value) ? json_object_get(value, EL_JSON_CONTENTS) : value;
    if (json_is_object(value) && !json_object_get(value, EL_JSON_INPUT)) counted = NULL;
    char *text = json_dumps(counted ? counted : json_null(), JSON_ENCODE_ANY);
    if (!text) return false;
    hash_add(&d->rest, name, strlen(name) + 1);
    hash_add(&d->rest, text, strlen(text) + 1);
    free(text);
    return true;
}

/* `text` is NULL for a flag. This and the functions below return false if memory ran out. */
static bool add(description *d, const char *name, const char *text)
{
    role of = role_named(name);
    if (is_left_out(d, of, name, text)) return true;
    json_t *value = text ? value_of(d->kind, of, name, text) : json_true();
    if (d->entries++ >= ENTRY_LIMIT) {
        bool added = value && add_to_rest(d, name, value);
        json_decref(value);
        return added;
    }
    char key[2 * NAME_BYTES];
    el_format(key, sizeof key, EL_ARGUMENT_PREFIX "%s", name);
    for (size_t nth = 2; json_object_get(d->settings, key); nth++)
        el_format(key, sizeof key, EL_ARGUMENT_PREFIX "%s#%zu", name, nth);
    return json_object_set_new(d->settings, key, value) == 0;
}

static bool add_positional(description *d, const char *text)
{
    char name[NAME_BYTES];
    el_format(name, sizeof name, "#%zu", ++d->positionals);
    return add(d, name, text);
}

/* Whether `word` is -NAME, --NAME or NAME=VALUE, and then *value is what follows any '='. */
static bool read_option(const char *word, char name[NAME_BYTES], const char **value)
{
    const char *start = word + strspn(word, "-+~");
    size_t length = 0;
    while (isalnum((unsigned char)start[length]) || (start[length] && strchr("_-.", start[length])))
        length++;
    bool has_value = start[length] == '=';
    if (!(isalpha((unsigned char)*start) || *start == '_') || length >= NAME_BYTES ||
        !(has_value || (*word == '-' && !start[length])))
        return false;
    el_format(name, NAME_BYTES, "%.*s", (int)length, start);
    replace_all(name, '-', '_');
    *value = has_value ? start + length + 1 : NULL;
    return true;
}

static bool is_number(const char *word)
{
    double number;
    return word && el_parse_real(word, &number);
}

/* An option that is left out must not take a positional with it. */
static bool takes(const char *name, const char *word)
{
    char other[NAME_BYTES];
    const char *value;
    if (!word || el_starts_with(word, "--")) return false;
    role of = role_named(name);
    if (of == ROLE_CREDENTIAL || of == ROLE_SENSITIVE) return true;
    if (read_option(word, other, &value)) return false;
    if (of == ROLE_SWITCH) return matches(truths, word);
    return of != ROLE_RESUME || matches(resume_words, word) || strchr(word, '/') ||
           is_path(ROLE_FILE, word);
}

static bool add_words(description *d, const char *const *words)
{
    bool added = true;
    while (added && *words) {
        const char *word = *words++;
        char name[NAME_BYTES];
        const char *value;
        if (el_same(word, "--")) continue;
        if (!read_option(word, name, &value)) {
            added = add_positional(d, word);
        } else if (value || !takes(name, *words)) {
            added = add(d, name, value);
        } else {
            /* As in --betas 0.9 0.99. */
            bool is_list = is_number(*words) && !is_left_out(d, role_named(name), name, *words);
            do
                added = add(d, name, *words++);
            while (added && is_list && is_number(*words));
        }
    }
    return added;
}

el_status el_argv_describe(json_t *settings, const char *const *words, const char *const *ignored,
                           el_argv_kind kind, el_error *err)
{
    description d = {.settings = settings, .ignored = ignored, .kind = kind};
    EL_ASSERT(crypto_hash_sha256_init(&d.rest) == 0);
    bool added = add_words(&d, words);
    if (added && d.entries > ENTRY_LIMIT)
        added = json_object_set_new(settings, EL_ARGUMENT_PREFIX "...",
                                    json_sprintf("(%zu more, with the hash %s)",
                                                 d.entries - ENTRY_LIMIT,
                                                 hash_finish(&d.rest).text)) == 0;
    return added ? EL_OK : el_fail_nomem(err, "listing the program's arguments");
}

bool el_argv_may_count_steps(const char *key)
{
    return el_starts_with(key, EL_ARGUMENT_PREFIX) &&
           role_named(key + strlen(EL_ARGUMENT_PREFIX)) == ROLE_STEPS;
}

el_status el_argv_describe_own(json_t *settings, const char *const *ignored, el_argv_kind kind,
                               el_error *err)
{
    char *line;
    size_t bytes;
    EL_TRY(el_read_file("/proc/self/cmdline", COMMAND_LINE_BYTES, EL_IO, &line, &bytes, err));
    const char **words = calloc(bytes + 1, sizeof *words);
    size_t count = 0;
    for (size_t at = strlen(line) + 1; words && at < bytes; at += strlen(line + at) + 1)
        words[count++] = line + at;
    el_status status = words ? el_argv_describe(settings, words, ignored, kind, err)
                             : el_fail_nomem(err, "listing the program's arguments");
    free(words);
    free(line);
    return status;
}
