#include "support.h"

#include <math.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/source/source.h"
#include "storage/weights/elements.h"
#include "storage/weights/epoch.h"
#include "storage/weights/fit.h"
#include "storage/weights/kinds.h"

static const el_fit_rules usual = {.head = "fc"};

static el_weights *open_sample(const char *name)
{
    el_error err;
    el_path path;
    el_weights *weights = NULL;
    assert_ok(el_path_join(&path, SAMPLES, name, &err));
    assert_ok(el_source_open(path.text, &(el_source_options){0}, &weights, &err));
    return weights;
}

/* Each word is a name, with ":SIZE" unless that is 1. Tensor i holds i + 1 throughout. */
static el_weights *make_weights(const char *words)
{
    enum { LIMIT = 16 };
    static float values[LIMIT][LIMIT];
    el_error err;
    el_weights *weights = el_weights_create();
    assert_ok(el_input_of_memory((const uint8_t *)values, sizeof values, &weights->input, &err));
    for (size_t i = 0; *words; i++) {
        char name[128];
        el_format(name, sizeof name, "%.*s", (int)strcspn(words, ": "), words);
        words += strlen(name);
        size_t count = *words == ':' ? strtoul(words + 1, (char **)&words, 10) : 1;
        words += *words == ' ';
        for (size_t j = 0; j < LIMIT; j++)
            values[i][j] = (float)(i + 1);
        el_tensor_info tensor = {.name = name, .dtype = "F32", .dims = 1, .shape = {count}};
        if (el_starts_with(name, EL_OPTIMIZER_PREFIX)) tensor.role = EL_ROLE_OPTIMIZER;
        el_placement place =
            el_placement_dense(&tensor, (el_region){i * sizeof *values, sizeof *values});
        assert_ok(el_weights_add(weights, &tensor, name, &place, &err));
    }
    return weights;
}

/* A model of zeros with these tensors. Destroys them. */
static el_snapshot model_like(el_weights *weights)
{
    el_error err;
    el_snapshot model = {0};
    for (size_t i = 0; i < weights->layout.count; i++)
        assert_ok(el_layout_add(&model.layout, &weights->layout.tensors[i], &err));
    model.bytes = calloc(model.layout.total_bytes + 1, 1);
    el_weights_destroy(weights);
    return model;
}

/* Which stored tensor, counted from 1, each of the model's got; or else the refusal. */
static el_error outcome_of(const char *model_words, el_weights *stored, el_fit_rules rules)
{
    el_error err;
    el_fit_report report;
    el_snapshot model = model_like(make_weights(model_words));
    if (el_weights_fit(stored, &rules, &model, &report, &err) == EL_OK) {
        *err.message = '\0';
        for (size_t i = 0; i < model.layout.count; i++)
            el_append(err.message, sizeof err.message, "%g",
                      el_element_reader_for("F32")(model.bytes + model.layout.tensors[i].offset));
    }
    el_weights_destroy(stored);
    el_snapshot_deinit(&model);
    return err;
}

static el_error outcome(const char *model_words, const char *stored_words, el_fit_rules rules)
{
    return outcome_of(model_words, make_weights(stored_words), rules);
}

static void assert_loads(const char *model, const char *stored, const char *expected)
{
    el_error err = outcome(model, stored, usual);
    assert_string_equal(err.message, expected);
}

static void assert_refused(const char *model, const char *stored, const char *words)
{
    el_error err = outcome(model, stored, usual);
    assert_contains(err.message, words);
}

static void a_prefix_is_found_by_the_models_names(void **state)
{
    (void)state;
    assert_loads("a.w b.w", "loss.w net.x.b.w net.x.a.w", "32");
    assert_loads("c.w l.0.c.w", "m.c.w m.l.0.c.w", "12");
    assert_loads("a.w", "model_ema.module.a.w model.a.w", "2");
    assert_loads("a.w", "net.a.w target_encoder.net.a.w online_encoder.net.a.w", "3");
    assert_refused("a.w", "left.a.w right.a.w", "--key among: left, right");
}

static void a_student_wins_whatever_its_head_is_called(void **state)
{
    (void)state;
    const char *pair = "teacher.a.w teacher.out.w student.a.w student.last.w";
    el_error err = outcome("a.w out.w", pair, (el_fit_rules){.head = "out", .allowed = "last"});
    assert_string_equal(err.message, "30");
    err = outcome("a.w out.w", pair, (el_fit_rules){.head = "out", .needs_head = true});
    assert_contains(err.message, "out.w: F32 [1] in the model, missing there");
    assert_loads("a.w fc.w", "teacher.a.w teacher.fc.w student.a.w student.head.w", "30");
    assert_loads("a.w fc.w", "teacher.a.w teacher.fc.w net.a.w", "30");
    assert_loads("a.w b.w", "teacher.a.w teacher.b.w student.a.w", "12");
}

static void a_numbered_resnet_gets_its_names_unless_the_model_is_one(void **state)
{
    (void)state;
    const char *numbered =
        "f.0.weight f.1.running_mean f.3.0.conv1.weight f.4.0.conv1.weight f.6.w";
    assert_loads("layer2.0.conv1.weight layer1.0.conv1.weight conv1.weight bn1.running_mean fc.w",
                 numbered, "43120");
    assert_loads(numbered, numbered, "12345");
}

/* `setting` is one of those that the stored optimizer has. */
static void assert_resumes(const char *model, const char *stored, const char *setting,
                           const char *expected)
{
    el_weights *weights = make_weights(stored);
    weights->groups = json_pack("[{s:b, s:[]}]", setting, false, "params");
    el_error err = outcome_of(model, weights, (el_fit_rules){.with_optimizer = true});
    assert_string_equal(err.message, expected);
}

static void slots_come_all_together_and_from_the_same_kind_of_optimizer(void **state)
{
    (void)state;
    const char *sgd = "w optimizer/w/momentum_buffer";
    const char *adam = "w optimizer/w/exp_avg optimizer/w/exp_avg_sq optimizer/w/step";
    assert_resumes(sgd, sgd, "dampening", "12");
    assert_resumes(sgd, sgd, "centered", "10");
    assert_resumes(sgd, sgd, "ns_steps", "10");
    assert_resumes(sgd, adam, "amsgrad", "10");
    assert_resumes(adam, adam, "amsgrad", "1234");
    assert_resumes(adam, adam, "momentum_decay", "1000");
    assert_resumes(adam, "w optimizer/w/exp_avg optimizer/w/exp_avg_sq", "amsgrad", "1000");
}

static void our_adamw_is_described_as_pytorchs(void **state)
{
    (void)state;
    el_error err;
    json_t *groups = NULL;
    json_t *settings = json_pack("{s:s, s:[ff], s:f}", "optimizer.name", "adamw", "optimizer.betas",
                                 0.5, 0.75, "optimizer.eps", 0.25);
    assert_ok(el_groups_of_settings(settings, &groups, &err));
    assert_string_equal(el_kind_of_groups(groups), "Adam");
    const json_t *group = json_array_get(groups, 0);
    assert_true(
        json_equal(json_object_get(group, "betas"), json_object_get(settings, "optimizer.betas")));
    assert_true(el_json_real(group, "eps") == 0.25);
    assert_true(el_json_flag(group, "decoupled_weight_decay"));
    json_decref(groups);
    json_decref(settings);
}

static void a_layer_called_module_is_told_from_a_wrapper(void **state)
{
    (void)state;
    assert_loads("features.0.w b.w", "features.module.0.w b.w", "12");
    assert_loads("module.w", "w", "1");
    assert_loads("b.module.w b.w", "b.w b.module.w", "21");
}

static void old_spellings_and_missing_counters_are_accepted(void **state)
{
    (void)state;
    assert_loads("f.denselayer12.norm1.w f.denselayer12.conv2.w bn.num_batches_tracked",
                 "f.denselayer12.conv.2.w f.denselayer12.norm.1.w", "210");
    assert_loads("a.w", "a.w a.num_batches_tracked", "1");
    assert_loads("conv1.weight bn1.running_mean layer1.0.conv1.weight fc.w",
                 "backbone.0.weight backbone.1.running_mean backbone.4.0.conv1.weight "
                 "projection_head.w",
                 "1230");
}

static void only_the_head_may_differ_and_then_all_of_it_is_new(void **state)
{
    (void)state;
    assert_loads("a.w fc.w:2 fc.b", "a.w fc.w:3 fc.b", "100");
    assert_loads("a.w fc.w", "a.w classifier.w", "10");
    assert_refused("a.w:2 b.w", "a.w:3 b.w", "a.w: F32 [2] in the model, F32 [3] there");
    assert_refused("a.w b.w", "b.w", "a.w: F32 [1] in the model, missing there");
    assert_refused("l.0.w", "m.l.0.w m.l.1.w", "l.1.w: missing in the model");
    assert_refused("fc.w:2", "fc.w:3", "Not one of them");
    assert_refused("a.w fc2.w", "a.w", "fc2.w");
}

static void the_user_may_allow_more(void **state)
{
    (void)state;
    const el_fit_rules rules = {.allowed = "a, l.*.x"};
    el_error err = outcome("a.w:2 b.w", "a.w b.w l.1.x", rules);
    assert_string_equal(err.message, "02");
    err = outcome("ab.w:2 b.w", "ab.w b.w", rules);
    assert_contains(err.message, "ab.w");
    err = outcome("a.w", "b.w", (el_fit_rules){.allowed = "*"});
    assert_contains(err.message, "Not one of them");
}

static void self_supervised_files_give_their_online_encoder(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"simclr.pth", ""},
                                           {"simsiam.pth", "encoder."},
                                           {"moco.pth", "encoder_q."},
                                           {"byol.pth", "encoder_q."}};
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_error err;
        el_fit_report report;
        el_snapshot model = model_like(open_sample("imagenet_checkpoint.pth.tar"));
        el_weights *stored = open_sample(cases[i][0]);
        assert_ok(el_weights_fit(stored, &usual, &model, &report, &err));
        assert_string_equal(report.prefix, cases[i][1]);
        assert_string_equal(report.kept.text, "fc.weight, fc.bias");
        assert_int_equal(report.loaded, 24);

        char name[64];
        uint8_t expected[4 * 3 * 3 * 3 * sizeof(float)];
        el_format(name, sizeof name, "%sconv1.weight", cases[i][1]);
        size_t index = (size_t)(el_layout_find(&stored->layout, name) - stored->layout.tensors);
        assert_ok(el_weights_read(stored, index, expected, &err));
        assert_memory_equal(model.bytes, expected, sizeof expected);
        el_weights_destroy(stored);
        el_snapshot_deinit(&model);
    }
}

static void momentum_goes_to_the_parameters_that_were_trained(void **state)
{
    (void)state;
    el_error err;
    el_fit_report report;
    el_snapshot model = model_like(open_sample("imagenet_checkpoint.pth.tar"));
    el_weights *stored = open_sample("linear_eval.pth");
    assert_ok(
        el_weights_fit(stored, &(el_fit_rules){.with_optimizer = true}, &model, &report, &err));
    assert_int_equal(report.optimizer_loaded, 2);
    assert_int_equal(report.optimizer_kept, 12);
    el_weights_destroy(stored);
    el_snapshot_deinit(&model);
}

static void an_epoch_is_read_by_the_evidence_beside_it(void **state)
{
    (void)state;
    static const struct {
        el_stored_progress stored;
        uint64_t finished;
        bool sure;
    } cases[] = {
        {{7, "epoch", -1, -1, false, -1}, 7, false},
        {{7, "epoch", 700, -1, false, -1}, 7, true},
        {{7, "epoch", 800, 7, false, -1}, 8, true},
        {{7, "epoch", 750, -1, false, -1}, 7, false},
        {{7, "epoch", -1, 8, false, -1}, 8, true},
        {{7, "epoch", -1, 800, false, -1}, 8, true},
        {{7, "start_epoch", -1, 8, false, -1}, 7, true},
        {{7, "epoch", 12, -1, true, -1}, 8, true},
        {{7, "epoch", 750, -1, true, 7}, 7, true},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        el_epoch_reading reading = el_epoch_read(&cases[i].stored, 100);
        assert_int_equal(reading.finished, cases[i].finished);
        assert_int_equal(reading.because != NULL, cases[i].sure);
    }
}

static void small_floats_have_their_edge_values(void **state)
{
    (void)state;
    static const struct {
        const char *dtype;
        uint8_t bytes[2];
        double value;
    } cases[] = {
        {"F16", {0xff, 0x7b}, 65504}, {"F16", {1, 0x80}, -0x1p-24}, {"F16", {0, 0xfc}, -INFINITY},
        {"BF16", {0xc0, 0xbf}, -1.5}, {"F8_E4M3", {0x7e}, 448},     {"F8_E4M3", {1}, 0x1p-9},
        {"F8_E5M2", {0xfb}, -57344},
    };
    for (size_t i = 0; i < EL_COUNT(cases); i++)
        assert_true(el_element_reader_for(cases[i].dtype)(cases[i].bytes) == cases[i].value);
    assert_true(isnan(el_element_reader_for("F16")((const uint8_t[]){1, 0x7c})));
    assert_true(isnan(el_element_reader_for("F8_E4M3")((const uint8_t[]){0xff})));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prefix_is_found_by_the_models_names),
        cmocka_unit_test(a_student_wins_whatever_its_head_is_called),
        cmocka_unit_test(a_numbered_resnet_gets_its_names_unless_the_model_is_one),
        cmocka_unit_test(slots_come_all_together_and_from_the_same_kind_of_optimizer),
        cmocka_unit_test(our_adamw_is_described_as_pytorchs),
        cmocka_unit_test(a_layer_called_module_is_told_from_a_wrapper),
        cmocka_unit_test(old_spellings_and_missing_counters_are_accepted),
        cmocka_unit_test(only_the_head_may_differ_and_then_all_of_it_is_new),
        cmocka_unit_test(the_user_may_allow_more),
        cmocka_unit_test(self_supervised_files_give_their_online_encoder),
        cmocka_unit_test(momentum_goes_to_the_parameters_that_were_trained),
        cmocka_unit_test(an_epoch_is_read_by_the_evidence_beside_it),
        cmocka_unit_test(small_floats_have_their_edge_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
