#include "trainer/app/arguments.h"

#include "common/base/machine.h"
#include "common/workdir/workdir.h"

enum { THREAD_LIMIT = 4096 };

static el_command describe_command(const el_option *options, size_t option_count)
{
    return (el_command){
        .name = "elastic-train",
        .summary = "train a job file in one process, to the same result as any group",
        .usage = "elastic-train [options] JOB.json\n",
        .description =
            "Trains the job without etcd or an agent. Running the same command again resumes.\n"
            "SIGTERM, SIGINT, SIGHUP and SIGUSR1 finish the step, save and exit; a second Ctrl-C\n"
            "exits at once. elastic-agent runs this same program as its workers.\n"
            "\n"
            "Exit codes: 0 finished, 1 gave up, 2 bad arguments, job file or data, 3 the job\n"
            "failed (a NaN), 75 left before the end.\n",
        .examples = "elastic-train examples/fashion-mnist.json\n"
                    "elastic-train job.json --set optimizer.lr=0.1 --work-dir runs/faster\n"
                    "elastic-train job.json --evaluate --load runs/faster\n"
                    "elastic-train job.json --load pretrained.pth\n"
                    "elastic-train job.json --dry-run\n",
        .options = options,
        .option_count = option_count,
    };
}

static el_status check_combination(const el_arguments *arguments, const el_words *operands,
                                   el_error *err)
{
    if (operands->count == 0)
        return el_fail(err, EL_INVALID, "name a job file; --help shows examples");
    if (operands->count > 1)
        return el_fail(err, EL_INVALID, "expected one job file, but \"%s\" follows \"%s\"",
                       operands->items[1], operands->items[0]);
    if (arguments->resume && arguments->load)
        return el_fail(err, EL_INVALID, "--resume and --load each name a starting point; give one");
    if (arguments->evaluate && arguments->fresh)
        return el_fail(err, EL_INVALID, "--evaluate changes nothing, so it does not take --fresh");
    return EL_OK;
}

el_status el_arguments_parse(el_arguments *out, int argc, char **argv, el_error *err)
{
    *out = (el_arguments){.epochs_done = -1};
    const char *work_dir = NULL;
    const char *device = "auto";
    int64_t threads = 0;
    const el_option options[] = {
        {"work-dir", "DIR", "holds checkpoints and events (default: runs/ and the job file's name)",
         .text = &work_dir},
        {"set", "KEY=VALUE", "override a job setting; may be repeated", .list = &out->overrides},
        {"resume", "PATH",
         "start from the weights, optimizer and position of a checkpoint, ours or PyTorch's",
         .text = &out->resume},
        {"load", "PATH", "start from the weights only; also takes hf:OWNER/NAME or a URL",
         .text = &out->load},
        {"key", "NAME", "where in the starting point the weights are, as in model_ema",
         .text = &out->key},
        {"allow-mismatch", "NAME,...",
         "tensors or layers, beside the head, that the starting point may lack, add or have in "
         "another shape; * stands for any text",
         .text = &out->allow_mismatch},
        {"epochs-done", "N", "with --resume of a file: how many epochs it has finished",
         .integer = &out->epochs_done, .max = 1e6},
        {"optimizer-state", "in-order|zero",
         "with --resume of a file that only numbers its parameters: each group has the model's "
         "order, or the state starts from zero",
         .text = &out->optimizer_state},
        {"best", NULL, "of a work folder, take the best checkpoint and not the newest",
         .flag = &out->best},
        {"evaluate", NULL,
         "score the starting point, or else the work folder's newest checkpoint, and exit",
         .flag = &out->evaluate},
        {"fresh", NULL, "move the work folder's earlier run aside", .flag = &out->fresh},
        {"accept-changes", NULL, "resume although the settings differ from the checkpoint's",
         .flag = &out->accept_changes},
        {"device", "auto|cpu|cuda", "where to compute (default auto: a GPU if there is one)",
         .text = &device},
        {"threads", "N",
         "micro-batches to compute side by side on a CPU; never changes the result (default: the "
         "usable cores)",
         .integer = &threads, .min = 1, .max = THREAD_LIMIT},
        {"check", NULL,
         "check the job file, the data's headers, the model's shapes and the device, and exit; "
         "with --fresh, "
         "also all the data and the starting point",
         .flag = &out->check},
        {"dry-run", NULL,
         "check as --check does, print the resolved job, the model and the memory that it needs, "
         "and exit",
         .flag = &out->dry_run},
        {"device-report", "FILE",
         "write the chosen device and the number of GPUs to this file, as JSON",
         .text = &out->device_report},
        {"job-copy", "FILE",
         "read this in place of JOB.json, which still gives messages their name and relative paths "
         "their folder",
         .text = &out->job_copy},
    };
    el_command command = describe_command(options, EL_COUNT(options));
    el_words operands = {0};
    EL_TRY(el_options_parse(&command, argc, argv, &operands, &out->answered, err));
    if (out->answered) return EL_OK;
    EL_TRY(check_combination(out, &operands, err));
    EL_TRY(el_device_parse(device, &out->device, err));

    out->job_path = operands.items[0];
    out->threads = threads != 0 ? (size_t)threads : el_usable_cores();
    if (work_dir) return el_path_format(&out->work_dir, err, "%s", work_dir);
    return el_workdir_default(&out->work_dir, out->job_path, err);
}
