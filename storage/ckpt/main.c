/* elastic-ckpt */
#include <stdio.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "common/cli/options.h"
#include "storage/catalog_source.h"
#include "storage/ckpt/commands.h"

typedef enum { LIST, INSPECT, VERIFY, EXPORT, DIFF, GATHER } verb;

enum { JSON = 1, KEY = 2, BACKBONE = 4, STEP = 8, OPTIMIZER = 16, TOLERANCE = 32, BEST = 64 };

/* As for cmp, 1 means that they differ and 2 that they could not be compared. */
enum { EXIT_DIFFERENT = 1, EXIT_TROUBLE = 2 };

static const struct {
    const char *name;
    const char *operands;
    size_t operand_count;
    unsigned options;
} verbs[] = {
    [LIST] = {"list", "WORK_DIR", 1, 0},
    [INSPECT] = {"inspect", "[--json] [--key NAME] [--backbone] [--step N|--best] SOURCE", 1,
                 JSON | KEY | BACKBONE | STEP | BEST},
    [VERIFY] = {"verify", "[--key NAME] SOURCE", 1, KEY},
    [EXPORT] = {"export",
                "[--key NAME] [--backbone] [--step N|--best] [--optimizer] SOURCE "
                "OUT.safetensors|OUT.pt",
                2, KEY | BACKBONE | STEP | BEST | OPTIMIZER},
    [DIFF] = {"diff", "[--key NAME [--key NAME]] [--backbone] [--tolerance X] A B", 2,
              KEY | BACKBONE | TOLERANCE},
    [GATHER] = {"gather", "[--best] FOLDER... OUT", 2, BEST},
};

typedef struct {
    verb verb;
    el_words words; /* the verb and its operands */
    el_words keys;
    bool as_json, backbone, best, with_optimizer;
    int64_t step; /* these two are negative unless given */
    double tolerance;
    bool differ;
} request;

static el_status find_verb(const char *name, verb *out, el_error *err)
{
    for (size_t i = 0; name && i < EL_COUNT(verbs); i++) {
        *out = (verb)i;
        if (el_same(name, verbs[i].name)) return EL_OK;
    }
    const char *choices = "list, inspect, verify, export, diff or gather (see --help)";
    if (!name) return el_fail(err, EL_INVALID, "give a command: %s", choices);
    return el_fail(err, EL_INVALID, "unknown command \"%s\"; expected %s", name, choices);
}

static el_status check_usage(const request *r, el_error *err)
{
    unsigned given = (r->as_json ? JSON : 0) | (r->keys.count ? KEY : 0) |
                     (r->backbone ? BACKBONE : 0) | (r->best ? BEST : 0) |
                     (r->step >= 0 ? STEP : 0) | (r->with_optimizer ? OPTIMIZER : 0) |
                     (r->tolerance >= 0 ? TOLERANCE : 0);
    size_t operands = r->verb == GATHER ? EL_MIN(r->words.count - 1, 2) : r->words.count - 1;
    if (operands == verbs[r->verb].operand_count && !(given & ~verbs[r->verb].options) &&
        !(r->best && r->step >= 0) && r->keys.count <= (r->verb == DIFF ? 2 : 1))
        return EL_OK;
    return el_fail(err, EL_INVALID, "usage: elastic-ckpt %s %s", verbs[r->verb].name,
                   verbs[r->verb].operands);
}

static el_status dispatch(request *r, el_error *err)
{
    EL_TRY(find_verb(r->words.items[0], &r->verb, err));
    EL_TRY(check_usage(r, err));
    const char *const *operands = r->words.items + 1;
    el_path best;
    const char *source = operands[0];
    if (r->best && r->verb != GATHER) {
        EL_TRY(el_catalog_find_best(source, &best, err));
        source = best.text;
    }
    el_source_options options[2];
    for (size_t i = 0; i < EL_COUNT(options); i++)
        options[i] = (el_source_options){.key = r->keys.items[i],
                                         .with_ties = true,
                                         .backbone = r->backbone,
                                         .has_step = r->step >= 0,
                                         .step = (uint64_t)r->step};
    switch (r->verb) {
    case LIST: return el_ckpt_list(source, err);
    case INSPECT: return el_ckpt_inspect(source, options, r->as_json, err);
    case VERIFY: return el_ckpt_verify(source, options, err);
    case DIFF: return el_ckpt_diff(operands, options, EL_MAX(r->tolerance, 0), &r->differ, err);
    case GATHER:
        return el_ckpt_gather(operands, r->words.count - 2, r->best, operands[r->words.count - 2],
                              err);
    case EXPORT: break;
    }
    return el_ckpt_export(source, options, r->with_optimizer, operands[1], err);
}

static el_command describe_command(const char *usage, const el_option *options, size_t count)
{
    return (el_command){
        .name = "elastic-ckpt",
        .summary = "look into, check, convert and compare checkpoints, PyTorch's too",
        .usage = usage,
        .description =
            "list shows a work folder's checkpoints, newest first. inspect shows one source: its\n"
            "position, wrappers and tensors. verify checks every byte, and exits with 2 if any is\n"
            "damaged. export writes every entry of the model's state dict under its plain name\n"
            "and in its stored type, or else exits with 2. diff says where two models differ, and\n"
            "then exits with 1. gather makes the new folder OUT: the newest checkpoint that can\n"
            "be completed from the work folders of nodes that share no disk.\n"
            "\n"
            "SOURCE, A and B are each a work folder, a checkpoint folder, a PyTorch or\n"
            "safetensors file, a folder from save_pretrained or torch.distributed.checkpoint,\n"
            "hf:OWNER/NAME or a URL. Nothing in a file is ever run. Of a work folder, verify\n"
            "takes all checkpoints, and the others the newest good one. No command changes a\n"
            "source, and each may be used while the job runs.\n",
        .examples = "elastic-ckpt list runs/job\n"
                    "elastic-ckpt inspect ddp_checkpoint.pth\n"
                    "elastic-ckpt export ddp_checkpoint.pth plain.pt\n"
                    "elastic-ckpt export --step 400 --optimizer runs/job resume.pt\n"
                    "elastic-ckpt export --best runs/job best.pt\n"
                    "elastic-ckpt export --backbone moco.pth backbone.safetensors\n"
                    "elastic-ckpt diff runs/job model.safetensors\n"
                    "elastic-ckpt gather node0/job node1/job whole\n",
        .options = options,
        .option_count = count,
    };
}

static el_status run(request *r, int argc, char **argv, el_error *err)
{
    const el_option options[] = {
        {"json", NULL, "print JSON", .flag = &r->as_json},
        {"key", "NAME",
         "where the weights are, as in model_ema or state_dict/encoder; / is the top. For diff, "
         "the "
         "first is for A and a second for B",
         .list = &r->keys},
        {"backbone", NULL,
         "only the online encoder, without heads, as of SimCLR, SimSiam, MoCo and BYOL",
         .flag = &r->backbone},
        {"step", "N", "the work folder's checkpoint of this step", .integer = &r->step,
         .max = 1e15},
        {"best", NULL, "the work folder's checkpoint with the best evaluation", .flag = &r->best},
        {"optimizer", NULL, "also export the optimizer, the epoch and the step",
         .flag = &r->with_optimizer},
        {"tolerance", "X", "values that are at most this far apart are equal, in any element types",
         .real = &r->tolerance, .max = 1e300},
    };
    char usage[1024] = "";
    for (size_t i = 0; i < EL_COUNT(verbs); i++)
        el_append(usage, sizeof usage, "elastic-ckpt %s %s\n", verbs[i].name, verbs[i].operands);
    const el_command command = describe_command(usage, options, EL_COUNT(options));
    bool answered;
    EL_TRY(el_options_parse(&command, argc, argv, &r->words, &answered, err));
    if (!answered) EL_TRY(dispatch(r, err));
    if (fflush(stdout) != 0 || ferror(stdout))
        return el_fail_errno(err, EL_IO, "cannot write to standard output");
    return EL_OK;
}

int main(int argc, char **argv)
{
    el_error err;
    request r = {.step = -1, .tolerance = -1};
    if (run(&r, argc, argv, &err) == EL_OK) return r.differ ? EXIT_DIFFERENT : EL_EXIT_FINISHED;
    int code = el_report_error(&err);
    return r.verb == DIFF ? EXIT_TROUBLE : code;
}
