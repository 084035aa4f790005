#include "storage/source/pretrained.h"

#include <fnmatch.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/source/fetch.h"
#include "storage/source/url.h"

#define CONFIG_FILE "config.json"
#define TIE_KEY "tie_word_embeddings"

static const struct {
    const char *architecture; /* with | between shell patterns */
    const char *stored, *left_out;
} ties[] = {
    {"*ForCausalLM", "model.embed_tokens.weight", "lm_head.weight"},
    {"*ForCausalLM|GPT2LMHeadModel", "transformer.wte.weight", "lm_head.weight"},
    {"*T5ForConditionalGeneration|*T5Model|*T5EncoderModel", "shared.weight",
     "encoder.embed_tokens.weight"},
    {"*T5ForConditionalGeneration|*T5Model", "shared.weight", "decoder.embed_tokens.weight"},
    {"*T5ForConditionalGeneration", "shared.weight", "lm_head.weight"},
    {"BertForMaskedLM|BertForPreTraining", "bert.embeddings.word_embeddings.weight",
     "cls.predictions.decoder.weight"},
    {"BertForMaskedLM|BertForPreTraining", "cls.predictions.bias", "cls.predictions.decoder.bias"},
    {"*RobertaForMaskedLM", "roberta.embeddings.word_embeddings.weight", "lm_head.decoder.weight"},
    {"*RobertaForMaskedLM", "lm_head.bias", "lm_head.decoder.bias"},
};

static const char predicts_words[] =
    "*ForCausal*|*LMHead*|*DoubleHeads*|*ForMaskedLM|*Generation*|*ForPreTraining|*2Text";

static bool is_one_of(const char *architecture, const char *patterns)
{
    char pattern[128];
    el_format(pattern, sizeof pattern, "@(%s)", patterns);
    return fnmatch(pattern, architecture, FNM_EXTMATCH) == 0;
}

/* A model of several parts has its language model's settings apart. */
static const json_t *setting(const json_t *config, const char *key)
{
    const json_t *own = json_object_get(config, key);
    return own ? own : json_object_get(json_object_get(config, "text_config"), key);
}

static bool has(const el_weights *weights, const char *name)
{
    return el_layout_find(&weights->layout, name) != NULL;
}

/* Before version 5, transformers tied by default, and stored no setting that had its default. */
static bool is_tied(const json_t *config)
{
    const json_t *flag = setting(config, TIE_KEY);
    if (flag) return json_is_true(flag);
    const char *version = el_json_text(config, "transformers_version"); /* the oldest have none */
    return !*version || is_one_of(version, "[2-4].*");
}

static bool may_lack_ties(const el_weights *weights, const json_t *config, const char *architecture)
{
    /* An encoder and a decoder share their embedding whatever the setting says. */
    if (has(weights, "shared.weight")) return !has(weights, "encoder.embed_tokens.weight");
    if (has(weights, "model.shared.weight"))
        return !has(weights, "model.encoder.embed_tokens.weight");
    if (!is_tied(config) || has(weights, "lm_head.weight")) return false;
    if (!setting(config, "vocab_size")) return setting(config, TIE_KEY) != NULL;
    return el_json_flag(config, "is_encoder_decoder") || is_one_of(architecture, predicts_words);
}

static el_status add_ties(el_weights *weights, const json_t *config, el_error *err)
{
    const char *architecture =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    if (!architecture) return EL_OK; /* the config is another program's */
    bool known = false;
    for (size_t i = 0; is_tied(config) && i < EL_COUNT(ties); i++) {
        const el_tensor_info *stored = el_layout_find(&weights->layout, ties[i].stored);
        if (!stored || !is_one_of(architecture, ties[i].architecture)) continue;
        known = true;
        if (!has(weights, ties[i].left_out))
            EL_TRY(el_weights_tie(weights, (size_t)(stored - weights->layout.tensors),
                                  ties[i].left_out, err));
    }
    weights->may_lack_ties = !known && may_lack_ties(weights, config, architecture);
    return EL_OK;
}

/* Only an embedding is ever tied, so other models need no second download. */
static bool has_embedding(const el_weights *weights)
{
    for (size_t i = 0; i < weights->layout.count; i++)
        if (weights->layout.tensors[i].dims == 2 &&
            is_one_of(weights->layout.tensors[i].name, "*[eE]mb*|*wte*|*shared*"))
            return true;
    return false;
}

/* Leaves `out` empty if the model has no config. */
static el_status fetch_config(const el_weights *weights, const char *address, el_path *out,
                              el_error *err)
{
    *out = (el_path){{0}};
    if (!has_embedding(weights)) return EL_OK;
    char beside[EL_URL_BYTES];
    el_fetched fetched = {0};
    EL_TRY(el_url_beside(address, weights->commit, CONFIG_FILE, beside, err));
    if (el_fetch(beside, &fetched, err) == EL_OK) *out = fetched.path;
    if (*out->text || fetched.is_missing) return EL_OK;
    el_error_prefix(err, "its " CONFIG_FILE ", which says what is tied");
    return err->status;
}

el_status el_pretrained_tie(el_weights *weights, const char *address, el_error *err)
{
    el_path path;
    if (address) {
        EL_TRY(fetch_config(weights, address, &path, err));
    } else {
        el_path_parent(&path, weights->path.text);
        EL_TRY(el_path_join(&path, path.text, CONFIG_FILE, err));
    }
    if (!el_exists(path.text)) return EL_OK;
    json_t *config = json_load_file(path.text, 0, NULL);
    weights->may_lack_ties = !config;
    el_status status = add_ties(weights, config, err);
    json_decref(config);
    return status;
}
