#include "storage/torch/state_dict.h"

#include <string.h>

#include "common/base/text.h"
#include "storage/torch/object.h"
#include "storage/torch/survey.h"
#include "storage/torch/tensor.h"
#include "storage/torch/torchscript.h"
#include "storage/weights/names.h"

/* A module that is used twice is listed twice, so a small file can describe an endless walk. */
enum { STEP_LIMIT = 1 << 23, NAME_BYTES = 2 * EL_NAME_TEXT_BYTES };

typedef struct {
    const el_torch_file *file;
    el_weights *weights;
    el_error *err;
    bool nested;
    size_t steps;
    size_t depth;
    el_object_keeper objects;
    char name[NAME_BYTES]; /* longer than a name may be, so that one that was cut is refused */
    char stored_as[NAME_BYTES];
} walker;

typedef el_status visitor(walker *w, el_py value);

static el_status spend(walker *w, size_t steps)
{
    w->steps += steps;
    if (w->steps <= STEP_LIMIT) return EL_OK;
    return el_fail(w->err, EL_DAMAGED, "its model has more than %d parts", STEP_LIMIT);
}

/* A quantized layer keeps its weights so, and only its class knows their keys in a state dict. */
static el_status add_packed(walker *w, el_py value)
{
    if (el_torch_count_tensors(value) == 0) return EL_OK;
    return el_weights_add_unreadable(
        w->weights, *w->name ? w->name : "model", *w->stored_as ? w->stored_as : "model",
        "it is packed in an object, as quantized weights are; save the model's state_dict()",
        w->err);
}

static el_status add_entry(walker *w, el_py value)
{
    if (!el_torch_is_tensor(value))
        return el_object_keep(&w->objects, value, w->name, w->stored_as, NULL, w->err);
    el_torch_tensor tensor;
    el_status status = el_torch_describe(w->file, value, &tensor, w->err);
    if (status != EL_OK) {
        el_error_prefix(w->err, "tensor %s", w->stored_as);
        return status;
    }
    if (*tensor.obstacle)
        return el_object_keep(&w->objects, value, w->name, w->stored_as, tensor.obstacle, w->err);
    tensor.info.name = w->name;
    return el_weights_add(w->weights, &tensor.info, w->stored_as, &tensor.place, w->err);
}

/* Visits one item of a container, with its key added to the names. */
static el_status descend(walker *w, el_py container, size_t index, bool is_wrapper, visitor *visit)
{
    el_py item = el_py_at(container, index);
    EL_TRY(spend(w, 1));
    bool is_container = visit != add_entry;
    if (is_container && (!el_py_has_node(item) || item.node->entered)) return EL_OK;
    if (w->depth == EL_NESTING_LIMIT)
        return el_fail(w->err, EL_DAMAGED, "its model is nested more than %d deep",
                       EL_NESTING_LIMIT);
    char part[EL_PY_TEXT_LIMIT];
    el_spell_key(container, index, part);
    size_t name_length = strlen(w->name);
    size_t stored_length = strlen(w->stored_as);
    if (!is_wrapper) el_append(w->name, NAME_BYTES, "%s%s", name_length ? "." : "", part);
    el_append(w->stored_as, NAME_BYTES, "%s%s", stored_length ? "." : "", part);
    if (is_container) item.node->entered = true;
    w->depth++;
    el_status status = visit(w, item);
    w->depth--;
    if (is_container) item.node->entered = false;
    w->name[name_length] = w->stored_as[stored_length] = '\0';
    return status;
}

static bool lists(el_py list, const char *text)
{
    for (size_t i = 0; i < el_py_count(list); i++)
        if (el_same(el_py_text(el_py_at(list, i)), text)) return true;
    return false;
}

/* A class tells a wrapper from a layer that is called "module". Subclasses of DataParallel and
 * DistributedDataParallel are known by an attribute. */
static bool has_wrapper_class(el_py module, el_py attributes)
{
    static const char *const words[] = {"Parallel", "Averaged", "Ema", "EMA", "DeepSpeed"};
    for (size_t i = 0; i < EL_COUNT(words); i++)
        if (strstr(el_py_short_name(module), words[i])) return true;
    for (size_t i = 0; i < el_py_count(attributes); i++)
        if (el_same(el_py_text(el_py_key(attributes, i)), "device_ids")) return true;
    return false;
}

static bool has_only(el_py dict, const char *key)
{
    for (size_t i = 0; i < el_py_count(dict); i++)
        if (el_py_at(dict, i).kind != EL_PY_NONE && !el_same(el_py_text(el_py_key(dict, i)), key))
            return false;
    return true;
}

/* Whatever its class is called, a module with more than its "module" is a layer. */
static bool wraps(el_py module, el_py attributes)
{
    el_py children = el_py_get(attributes, "_modules");
    return el_py_has_node(el_py_get(children, "module")) && has_only(children, "module") &&
           has_only(el_py_get(attributes, "_parameters"), "") &&
           has_only(el_py_get(attributes, "_buffers"), EL_AVERAGING_COUNTER) &&
           has_wrapper_class(module, attributes);
}

static el_status add_own_tensors(walker *w, el_py attributes)
{
    el_py parameters = el_py_get(attributes, "_parameters");
    el_py buffers = el_py_get(attributes, "_buffers");
    el_py transient = el_py_get(attributes, "_non_persistent_buffers_set");
    EL_TRY(spend(w, el_py_count(buffers) * el_py_count(transient)));
    for (size_t i = 0; i < el_py_count(parameters); i++)
        if (el_py_at(parameters, i).kind != EL_PY_NONE)
            EL_TRY(descend(w, parameters, i, false, add_entry));
    for (size_t i = 0; i < el_py_count(buffers); i++)
        if (el_py_at(buffers, i).kind != EL_PY_NONE &&
            !lists(transient, el_py_text(el_py_key(buffers, i))))
            EL_TRY(descend(w, buffers, i, false, add_entry));
    for (size_t i = 0; i < el_py_count(attributes); i++)
        if (el_same(el_py_short_name(el_py_at(attributes, i)), "ScriptObject"))
            EL_TRY(descend(w, attributes, i, false, add_packed));
    return EL_OK;
}

static el_status add_module(walker *w, el_py module)
{
    el_py attributes = el_torch_module_attributes(module);
    if (attributes.kind == EL_PY_NONE) return add_packed(w, module);
    el_py children = el_py_get(attributes, "_modules");
    EL_TRY(spend(w, el_py_count(attributes) + el_py_count(el_py_get(attributes, "_parameters")) +
                        el_py_count(el_py_get(attributes, "_buffers"))));
    bool is_wrapper = wraps(module, attributes);
    if (!is_wrapper) EL_TRY(add_own_tensors(w, attributes));
    for (size_t i = 0; i < el_py_count(children); i++) {
        const char *key = el_py_text(el_py_key(children, i));
        bool hidden = (is_wrapper && el_same(key, "module")) || el_name_is_wrapper(key);
        EL_TRY(descend(w, children, i, hidden, add_module));
    }
    return EL_OK;
}

static el_status add_script_module(walker *w, el_py module)
{
    el_py attributes = el_py_contents(module);
    /* A module that pickles itself, as a quantized one does, has no names for its tensors. */
    if (!el_py_is_keyed(attributes)) return add_packed(w, module);
    EL_TRY(spend(w, el_py_count(attributes)));
    for (size_t i = 0; i < el_py_count(attributes); i++) {
        el_py item = el_py_at(attributes, i);
        if (el_torchscript_is_module(w->file, item))
            EL_TRY(descend(w, attributes, i, false, add_script_module));
        else if (item.kind == EL_PY_OBJECT &&
                 el_starts_with(el_py_text(item.node->maker), "__torch__.torch.classes."))
            EL_TRY(descend(w, attributes, i, false, add_packed));
        else if (el_torch_is_tensor(item) &&
                 el_torchscript_is_state(w->file, module, el_py_text(el_py_key(attributes, i))))
            EL_TRY(descend(w, attributes, i, false, add_entry));
    }
    return EL_OK;
}

static el_status add_versions(walker *w, el_py state_dict)
{
    if (state_dict.kind != EL_PY_OBJECT) return EL_OK;
    el_py layers = el_py_get(state_dict.node->state, "_metadata");
    json_t **versions = &w->weights->versions;
    EL_TRY(spend(w, el_py_count(state_dict.node->state)));
    for (size_t i = 0; i < el_py_count(layers) && json_object_size(*versions) < EL_WEIGHTS_LIMIT;
         i++) {
        EL_TRY(spend(w, 1 + el_py_count(el_py_at(layers, i))));
        el_py version = el_py_get(el_py_at(layers, i), "version");
        const char *layer = el_py_text(el_py_key(layers, i));
        char name[EL_NAME_TEXT_BYTES];
        if (version.kind != EL_PY_INTEGER ||
            !el_format(name, sizeof name, "%s%s%s%s" EL_VERSION_NAME, w->name, *w->name ? "." : "",
                       layer, *layer ? "." : ""))
            continue;
        if (!*versions) *versions = json_object();
        if (!*versions) return el_fail_nomem(w->err, "listing the layers");
        /* This also refuses a name that is not UTF-8, which no tensor can have. */
        (void)json_object_set_new(*versions, name, json_integer(version.integer));
    }
    return EL_OK;
}

/* Whether an item that is no tensor belongs to a state dict. People also store an epoch, an
 * optimizer or a second model among its entries, but under keys without a dot. */
static bool is_entry(const walker *w, const char *key, el_py item)
{
    el_py contents = el_py_contents(item);
    if (el_name_is_extra_state(key)) return true;
    if (w->nested) return strchr(key, '.') && !el_py_is_keyed(contents);
    if (strchr(key, '.')) return true;
    return el_torch_count_tensors(item) > 0 && !el_is_optimizer(contents) &&
           !el_has_model_names(contents) && el_torch_module_attributes(item).kind == EL_PY_NONE;
}

static el_status add_anything(walker *w, el_py value)
{
    if (el_torch_is_tensor(value)) return add_entry(w, value);
    el_py contents = el_py_contents(value);
    EL_TRY(spend(w, el_py_count(contents)));
    if (el_torch_module_attributes(value).kind != EL_PY_NONE) return add_module(w, value);
    if (el_torchscript_is_module(w->file, value)) return add_script_module(w, value);
    EL_TRY(add_versions(w, value));
    for (size_t i = 0; i < el_py_count(contents); i++) {
        el_py item = el_py_at(contents, i);
        EL_TRY(spend(w, el_py_count(el_py_contents(item))));
        if (el_torch_is_tensor(item) || is_entry(w, el_py_text(el_py_key(contents, i)), item))
            EL_TRY(descend(w, contents, i, false, add_entry));
        else if (w->nested)
            EL_TRY(descend(w, contents, i, false, add_anything));
    }
    return EL_OK;
}

/* As we write them. Anything else under that name is left alone. */
static json_t *read_class_names(el_py state_dict)
{
    if (state_dict.kind != EL_PY_OBJECT) return NULL;
    el_py stored = el_py_get(state_dict.node->state, EL_CLASS_NAMES);
    if (stored.kind != EL_PY_LIST || el_py_count(stored) > EL_WEIGHTS_LIMIT) return NULL;
    json_t *names = json_array();
    for (size_t i = 0; i < el_py_count(stored); i++) {
        el_py name = el_py_at(stored, i);
        if (name.kind == EL_PY_TEXT && json_array_append_new(names, json_string(name.text)) == 0)
            continue;
        json_decref(names);
        return NULL;
    }
    return names;
}

el_status el_state_dict_collect(const el_torch_file *file, el_py value, el_weights *weights,
                                el_error *err)
{
    walker w = {.file = file,
                .weights = weights,
                .err = err,
                .objects = {.file = file, .weights = weights},
                .nested = !el_has_model_names(el_py_contents(value))};
    if (el_torch_is_tensor(value)) {
        el_copy(w.name, sizeof w.name, "tensor");
        el_copy(w.stored_as, sizeof w.stored_as, w.name);
    }
    if (el_py_has_node(value)) value.node->entered = true;
    EL_TRY(add_anything(&w, value));
    weights->class_names = read_class_names(value);
    return el_torch_module_attributes(value).kind == EL_PY_NONE ? el_names_unwrap(weights, err)
                                                                : EL_OK;
}
