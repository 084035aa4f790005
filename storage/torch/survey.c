#include "storage/torch/survey.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/torch/tensor.h"
#include "storage/weights/names.h"

/* No real module has more attributes, and so looking for one is quick. */
enum { ATTRIBUTE_LIMIT = 4096 };

void el_spell_key(el_py container, size_t index, char out[EL_PY_TEXT_LIMIT])
{
    el_py key = el_py_key(container, index);
    if (key.kind == EL_PY_TEXT)
        el_copy(out, EL_PY_TEXT_LIMIT, key.text);
    else
        el_format(out, EL_PY_TEXT_LIMIT, "%" PRId64,
                  key.kind == EL_PY_INTEGER ? key.integer : (int64_t)index);
}

el_py el_torch_module_attributes(el_py value)
{
    if (value.kind != EL_PY_OBJECT) return (el_py){0};
    el_py attributes = el_py_contents(value);
    /* torch.fx passes them to a function. */
    if (attributes.kind == EL_PY_LIST) attributes = el_py_at(attributes, 0);
    if (!el_py_is_keyed(attributes) || el_py_count(attributes) > ATTRIBUTE_LIMIT) return (el_py){0};
    el_py_node *node = attributes.node;
    if (!node->examined) node->has_modules = el_py_is_keyed(el_py_get(attributes, "_modules"));
    node->examined = true;
    return node->has_modules ? attributes : (el_py){0};
}

static bool is_made_by(el_py value, const char *package)
{
    return value.kind == EL_PY_OBJECT && el_starts_with(el_py_text(value.node->maker), package);
}

static bool is_script_module(el_py value)
{
    return is_made_by(value, "__torch__.");
}

static bool is_module(el_py value)
{
    return el_torch_module_attributes(value).kind != EL_PY_NONE || is_script_module(value);
}

static bool is_array(el_py value)
{
    const char *name = el_py_short_name(value);
    return is_made_by(value, "numpy.") &&
           (el_same(name, "_reconstruct") || el_same(name, "_frombuffer"));
}

/* Extra state may hold anything, and is no place to look for a model in. */
static bool is_leaf(el_py container, size_t index)
{
    return el_torch_is_tensor(el_py_at(container, index)) ||
           el_name_is_extra_state(el_py_text(el_py_key(container, index)));
}

static el_place count_own_tensors(el_py container)
{
    el_place place = {0};
    for (size_t i = 0; i < el_py_count(container); i++) {
        if (!is_leaf(container, i)) continue;
        const char *name = el_py_text(el_py_key(container, i));
        place.tensors++;
        place.named_tensors += strchr(name, '.') || el_same(name, "weight");
    }
    return place;
}

bool el_has_model_names(el_py container)
{
    return count_own_tensors(container).named_tensors > 0;
}

static void add_place(el_survey *survey, el_py value, const char *key, el_place place)
{
    place.value = value;
    place.like_model = place.named_tensors > 0;
    el_copy(place.key, sizeof place.key, key);
    size_t slot = survey->place_count;
    if (slot < EL_PLACE_LIMIT) {
        survey->place_count++;
    } else {
        for (slot = 0; slot < EL_PLACE_LIMIT && survey->places[slot].like_model;)
            slot++;
        if (!place.like_model || slot == EL_PLACE_LIMIT) return;
    }
    survey->places[slot] = place;
}

/* A loss function is a module too. */
static void add_module(el_survey *survey, el_py module, const char *key)
{
    size_t count = el_torch_count_tensors(module);
    if (count > 0)
        add_place(survey, module, key, (el_place){.tensors = count, .named_tensors = count});
    else
        survey->has_empty_script |= is_script_module(module);
}

static bool mark_seen(el_py value)
{
    bool is_new = el_py_has_node(value) && !value.node->seen;
    if (is_new) value.node->seen = true;
    return is_new;
}

/* torch.distributed.checkpoint can flatten an optimizer, whose keys then look like a model's. */
static bool is_flat_optimizer(el_py contents)
{
    for (size_t i = 0; el_py_is_keyed(contents) && i < el_py_count(contents); i++)
        if (el_starts_with(el_py_text(el_py_key(contents, i)), "param_groups.")) return true;
    return false;
}

bool el_is_optimizer(el_py contents)
{
    return el_py_get(contents, "param_groups").kind == EL_PY_LIST &&
           el_py_is_keyed(el_py_get(contents, "state"));
}

static bool note_if_optimizer(el_survey *survey, el_py contents)
{
    if (is_flat_optimizer(contents)) return true;
    if (!el_is_optimizer(contents)) return false;
    if (survey->optimizer_count < EL_OPTIMIZER_LIMIT)
        survey->optimizers[survey->optimizer_count++] = contents;
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): EL_NESTING_LIMIT bounds it */
static void visit(el_survey *survey, el_py value, char key[EL_NAME_TEXT_BYTES], size_t depth)
{
    survey->too_deep |= depth > EL_NESTING_LIMIT;
    if (depth > EL_NESTING_LIMIT || !mark_seen(value)) return;
    if (is_module(value)) {
        add_module(survey, value, key);
        return;
    }
    survey->has_arrays |= is_array(value);
    el_py contents = el_py_contents(value);
    if (!el_py_has_node(contents) || (contents.node != value.node && !mark_seen(contents))) return;
    if (note_if_optimizer(survey, contents)) return;
    if (el_py_has_node(el_py_get(contents, "base_lrs"))) survey->scheduler = contents;

    bool placed = false;
    size_t length = strlen(key);
    for (size_t i = 0; i < el_py_count(contents); i++) {
        el_py item = el_py_at(contents, i);
        if (is_leaf(contents, i)) {
            if (!placed) add_place(survey, value, key, count_own_tensors(contents));
            placed = true;
        } else if (el_py_has_node(item)) {
            char part[EL_PY_TEXT_LIMIT];
            el_spell_key(contents, i, part);
            el_append(key, EL_NAME_TEXT_BYTES, "%s%s", length ? "/" : "", part);
            visit(survey, item, key, depth + 1);
            key[length] = '\0';
        }
    }
}

void el_survey_take(el_survey *survey, el_py root)
{
    char key[EL_NAME_TEXT_BYTES] = "";
    *survey = (el_survey){0};
    if (el_torch_is_tensor(root))
        add_place(survey, root, key, (el_place){.tensors = 1});
    else
        visit(survey, root, key, 0);
}

static bool is_like_model(const el_place *place)
{
    return place->like_model;
}

static bool is_usual_word(const char *word, size_t length)
{
    static const char *const words[] = {
        "state_dict", "model_state_dict", "model",     "model_state", "model_dict",
        "net",        "net_state_dict",   "network",   "weights",     "model_weights",
        "module",     "params",           "checkpoint"};
    for (size_t i = 0; i < EL_COUNT(words); i++)
        if (strlen(words[i]) == length && strncmp(word, words[i], length) == 0) return true;
    return false;
}

static bool has_usual_key(const el_place *place)
{
    if (!*place->key) return place->like_model;
    for (const char *word = place->key;; word++) {
        size_t length = strcspn(word, "/");
        if (!is_usual_word(word, length)) return false;
        word += length;
        if (!*word) return true;
    }
}

/* "weights" and "params" may as well be a loss's weights or a run's settings. */
static bool has_model_key(const el_place *place)
{
    const char *slash = strrchr(place->key, '/');
    const char *word = slash ? slash + 1 : place->key;
    return has_usual_key(place) &&
           (place->like_model || (el_py_is_keyed(el_py_contents(place->value)) &&
                                  !el_same(word, "weights") && !el_same(word, "params")));
}

static bool lies_within(const el_place *inner, const el_place *outer)
{
    size_t length = strlen(outer->key);
    return strlen(inner->key) > length &&
           (length == 0 || (el_starts_with(inner->key, outer->key) && inner->key[length] == '/'));
}

/* Whether its own tensors are strays, such as a loss, beside a state dict that it holds. */
static bool holds_model(const el_survey *survey, const el_place *outer)
{
    for (const el_place *inner = survey->places; inner < survey->places + survey->place_count;
         inner++) {
        if (!lies_within(inner, outer)) continue;
        if (has_model_key(inner)
                ? inner->like_model || inner->tensors >= outer->named_tensors
                : inner->named_tensors >
                      EL_MAX(outer->named_tensors, has_model_key(outer) * outer->tensors))
            return true;
    }
    return false;
}

static bool is_online(const el_place *place)
{
    return el_name_is_online(place->key);
}

/* Keeps the candidates that pass, unless none does. */
static void narrow(const el_place **candidates, size_t *count, bool (*passes)(const el_place *))
{
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++)
        if (passes(candidates[i])) candidates[kept++] = candidates[i];
    if (kept > 0) *count = kept;
}

void el_survey_list(const el_survey *survey, el_py except, char *out, size_t size)
{
    bool any_like_model = false;
    for (size_t i = 0; i < survey->place_count; i++)
        any_like_model |= survey->places[i].like_model;
    *out = '\0';
    for (const el_place *place = survey->places; place < survey->places + survey->place_count;
         place++) {
        bool excepted = el_py_has_node(except) && place->value.node == except.node;
        if (!excepted && place->like_model == any_like_model)
            el_append(out, size, "%s%s", *out ? ", " : "", *place->key ? place->key : "/");
    }
}

static el_status refuse_empty(const el_survey *survey, el_error *err)
{
    if (survey->too_deep)
        return el_fail(err, EL_DAMAGED, "it holds no tensors, unless nested more than %d deep",
                       EL_NESTING_LIMIT);
    if (survey->has_empty_script)
        return el_fail(err, EL_DAMAGED,
                       "it holds no tensors: it is TorchScript without parameters, as "
                       "torch.jit.freeze leaves it; save the module before freezing it");
    if (survey->optimizer_count > 0)
        return el_fail(err, EL_DAMAGED, "it holds only an optimizer, and no model");
    return el_fail(err, EL_DAMAGED, "it holds no tensors%s",
                   survey->has_arrays ? ", only NumPy arrays; convert them with torch.from_numpy"
                                      : "");
}

el_status el_survey_choose(const el_survey *survey, bool prefer_online, const el_place **out,
                           el_error *err)
{
    const el_place *candidates[EL_PLACE_LIMIT];
    size_t count = 0;
    for (size_t i = 0; i < survey->place_count; i++)
        if (!holds_model(survey, &survey->places[i])) candidates[count++] = &survey->places[i];
    if (count == 0) return refuse_empty(survey, err);
    narrow(candidates, &count, has_model_key);
    narrow(candidates, &count, is_like_model);
    narrow(candidates, &count, has_usual_key);
    if (prefer_online) narrow(candidates, &count, is_online);
    *out = candidates[0];
    if (count == 1) return EL_OK;
    char keys[EL_MESSAGE_BYTES / 2];
    el_survey_list(survey, (el_py){0}, keys, sizeof keys);
    return el_fail(err, EL_INVALID, "it has weights in several places; choose with --key among: %s",
                   keys);
}

/* Takes the longest of a container's keys that `*key` starts with. */
static bool follow_one(el_py *value, const char **key)
{
    el_py contents = el_py_contents(*value);
    size_t longest = 0;
    for (size_t i = 0; i < el_py_count(contents); i++) {
        char part[EL_PY_TEXT_LIMIT];
        el_spell_key(contents, i, part);
        size_t length = strlen(part);
        if (length <= longest || !el_starts_with(*key, part) || !strchr("/.", (*key)[length]))
            continue;
        longest = length;
        *value = el_py_at(contents, i);
    }
    *key += longest + (longest > 0 && (*key)[longest]);
    return longest > 0;
}

const char *el_follow_key(el_py *value, const char *key, el_trail *trail)
{
    key += *key == '/';
    while (!is_module(*value) && !el_torch_is_tensor(*value)) {
        if (trail->count < EL_COUNT(trail->containers))
            trail->containers[trail->count++] = el_py_contents(*value);
        if (!*key || !follow_one(value, &key)) break;
    }
    return key;
}
