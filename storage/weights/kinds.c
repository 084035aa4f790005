#include "storage/weights/kinds.h"

#include "common/base/json.h"
#include "common/base/text.h"

/* A state dict does not name its class, but its settings give it away. The first that applies
 * decides, as the variants have the settings of SGD or Adam besides their own. */
const char *el_kind_of_groups(const json_t *groups)
{
    static const char *const marks[][2] = {{"centered", "RMSprop"},       {"ns_steps", "Muon"},
                                           {"trust_coefficient", "LARS"}, {"trust_coeff", "LARS"},
                                           {"amsgrad", "Adam"},           {"correct_bias", "Adam"},
                                           {"dampening", "SGD"}};
    for (size_t i = 0; i < EL_COUNT(marks); i++)
        if (json_object_get(json_array_get(groups, 0), marks[i][0])) return marks[i][1];
    return EL_UNKNOWN_KIND;
}

const char *el_kind_of_slots(const el_layout *layout)
{
    static const char *const marks[][2] = {
        {"/square_avg", "RMSprop"}, {"/exp_avg_sq", "Adam"}, {"/momentum_buffer", "SGD"}};
    for (size_t mark = 0; mark < EL_COUNT(marks); mark++)
        for (size_t i = 0; i < layout->count; i++)
            if (layout->tensors[i].role == EL_ROLE_OPTIMIZER &&
                el_ends_with(layout->tensors[i].name, marks[mark][0]))
                return marks[mark][1];
    return EL_UNKNOWN_KIND;
}

static json_t *describe_sgd(const json_t *settings)
{
    return json_pack("{s:f, s:i, s:b}", "momentum", el_json_real(settings, "optimizer.momentum"),
                     "dampening", 0, "nesterov", el_json_flag(settings, "optimizer.nesterov"));
}

static json_t *describe_adamw(const json_t *settings)
{
    const json_t *betas = json_object_get(settings, "optimizer.betas");
    return json_pack(
        "{s:[ff], s:f, s:b, s:b, s:b}", "betas", json_number_value(json_array_get(betas, 0)),
        json_number_value(json_array_get(betas, 1)), "eps", el_json_real(settings, "optimizer.eps"),
        "amsgrad", false, "capturable", false, "decoupled_weight_decay", true);
}

/* PyTorch needs every one of these in a group. "lr" is the rate before any schedule. */
el_status el_groups_of_settings(const json_t *settings, json_t **out, el_error *err)
{
    const char *name = el_json_text(settings, "optimizer.name");
    if (!el_same(name, "sgd") && !el_same(name, "adamw")) return EL_OK;
    double rate = el_json_real(settings, "optimizer.lr");
    *out = json_pack("[{s:f, s:f, s:f, s:b, s:n, s:b, s:n, s:[]}]", "lr", rate, "initial_lr", rate,
                     "weight_decay", el_json_real(settings, "optimizer.weight_decay"), "maximize",
                     false, "foreach", "differentiable", false, "fused", "params");
    json_t *own = el_same(name, "sgd") ? describe_sgd(settings) : describe_adamw(settings);
    if (json_object_update_new(json_array_get(*out, 0), own) == 0) return EL_OK;
    return el_fail_nomem(err, "describing the optimizer");
}
