#include "common/protocol/messages.h"

#include "common/base/json.h"

static const char *const worker_types[] = {
    [EL_WORKER_READY] = "ready",         [EL_WORKER_HOLDING] = "holding",
    [EL_WORKER_DISPUTED] = "disputed",   [EL_WORKER_ACTIVE] = "active",
    [EL_WORKER_BUSY] = "busy",           [EL_WORKER_EVENT] = "event",
    [EL_WORKER_SPEEDS] = "speeds",       [EL_WORKER_SAVE_FAILED] = "save_failed",
    [EL_WORKER_BROKEN] = "broken",       [EL_WORKER_WAITING] = "waiting",
    [EL_WORKER_SAVED] = "saved",         [EL_WORKER_CONFIRM] = "confirm",
    [EL_WORKER_COMPUTING] = "computing", [EL_WORKER_FAULTY] = "faulty",
    [EL_WORKER_LEFT] = "left",           [EL_WORKER_FINISHED] = "finished",
    [EL_WORKER_ERROR] = "error",
};

static const char *const agent_types[] = {
    [EL_AGENT_GENERATION] = "generation",
    [EL_AGENT_LEAVE] = "leave",
    [EL_AGENT_SAVE] = "save",
    [EL_AGENT_ABORT] = "abort",
    [EL_AGENT_CONFIRMED] = "confirmed",
};

json_t *el_worker_message_to_json(const el_worker_message *m)
{
    const char *type = worker_types[m->type];
    switch (m->type) {
    case EL_WORKER_READY:
        return json_pack("{s:s, s:I, s:i, s:I, s:O, s:o, s:o}", "type", type, "protocol",
                         (json_int_t)m->ready.protocol, "port", m->ready.port, "micro_batches",
                         (json_int_t)m->ready.micro_batches, "settings", m->ready.settings, "start",
                         el_json_string(m->ready.start), "numerics",
                         el_json_string(m->ready.numerics));
    case EL_WORKER_HOLDING:
        return json_pack("{s:s, s:I, s:I}", "type", type, "step", (json_int_t)m->holding.step,
                         "generation", (json_int_t)m->holding.generation);
    case EL_WORKER_DISPUTED:
    case EL_WORKER_ACTIVE: return json_pack("{s:s}", "type", type);
    case EL_WORKER_BUSY: return json_pack("{s:s, s:b}", "type", type, "busy", m->busy);
    case EL_WORKER_EVENT: return json_pack("{s:s, s:O}", "type", type, "event", m->event);
    case EL_WORKER_SPEEDS:
        return json_pack("{s:s, s:I, s:O}", "type", type, "generation",
                         (json_int_t)m->speeds.generation, "speeds", m->speeds.samples_per_second);
    case EL_WORKER_SAVE_FAILED:
        return json_pack("{s:s, s:I}", "type", type, "step", (json_int_t)m->failed_save_step);
    case EL_WORKER_BROKEN:
        return json_pack("{s:s, s:I, s:o, s:I, s:b}", "type", type, "generation",
                         (json_int_t)m->broken.generation, "why", el_json_string(m->broken.why),
                         "suspect", (json_int_t)m->broken.suspect, "out_of_step",
                         m->broken.out_of_step);
    case EL_WORKER_WAITING:
        return json_pack("{s:s, s:I, s:o, s:I, s:I}", "type", type, "generation",
                         (json_int_t)m->waiting.generation, "what", el_json_string(m->waiting.what),
                         "suspect", (json_int_t)m->waiting.suspect, "silent_ms",
                         (json_int_t)m->waiting.silent_ms);
    case EL_WORKER_SAVED:
        return json_pack("{s:s, s:I}", "type", type, "step", (json_int_t)m->saved_step);
    case EL_WORKER_CONFIRM:
        return json_pack("{s:s, s:I, s:I}", "type", type, "generation",
                         (json_int_t)m->confirm.generation, "question",
                         (json_int_t)m->confirm.question);
    case EL_WORKER_COMPUTING:
    case EL_WORKER_FAULTY:
        return json_pack("{s:s, s:o}", "type", type, "text", el_json_string(m->text));
    case EL_WORKER_LEFT:
        return json_pack("{s:s, s:I, s:b, s:b, s:b, s:b}", "type", type, "step",
                         (json_int_t)m->left.step, "last", m->left.last, "stopped", m->left.stopped,
                         "failed", m->left.failed, "out_of_time", m->left.out_of_time);
    case EL_WORKER_FINISHED:
        return json_pack("{s:s, s:I, s:o, s:b, s:b}", "type", type, "step",
                         (json_int_t)m->finished.step, "digest", el_json_string(m->finished.digest),
                         "already", m->finished.already, "part", m->finished.part);
    case EL_WORKER_ERROR:
        return json_pack("{s:s, s:o, s:i, s:b}", "type", type, "message",
                         el_json_string(m->error.text), "exit_code", m->error.exit_code, "final",
                         m->error.final);
    }
    return NULL;
}

static bool read_ready(const json_t *object, el_ready_message *out)
{
    int64_t port = el_json_integer(object, "port");
    *out = (el_ready_message){.protocol = el_json_integer(object, "protocol"),
                              .port = (uint16_t)port,
                              .micro_batches = el_json_integer(object, "micro_batches"),
                              .settings = json_object_get(object, "settings"),
                              .start = el_json_text(object, "start"),
                              .numerics = el_json_text(object, "numerics")};
    /* The agent must get to say that the worker is from another release, whatever that sends. */
    return out->protocol != EL_PROTOCOL_VERSION ||
           (port > 0 && port <= UINT16_MAX && json_is_object(out->settings));
}

static bool read_error(const json_t *object, el_error_message *out)
{
    int64_t exit_code = el_json_integer(object, "exit_code");
    *out = (el_error_message){.text = el_json_text(object, "message"),
                              .exit_code = (uint8_t)exit_code,
                              .final = el_json_flag(object, "final")};
    return out->exit_code == exit_code;
}

static bool read_worker_fields(const json_t *object, el_worker_message *m)
{
    int64_t step = el_json_integer(object, "step");
    int64_t generation = el_json_integer(object, "generation");
    switch (m->type) {
    case EL_WORKER_READY: return read_ready(object, &m->ready);
    case EL_WORKER_HOLDING: m->holding = (el_holding_message){step, generation}; return true;
    case EL_WORKER_DISPUTED:
    case EL_WORKER_ACTIVE: return true;
    case EL_WORKER_BUSY: m->busy = el_json_flag(object, "busy"); return true;
    case EL_WORKER_EVENT:
        m->event = json_object_get(object, "event");
        return json_is_object(m->event);
    case EL_WORKER_SPEEDS:
        m->speeds = (el_speeds_message){generation, json_object_get(object, "speeds")};
        return json_is_array(m->speeds.samples_per_second);
    case EL_WORKER_SAVE_FAILED: m->failed_save_step = step; return true;
    case EL_WORKER_BROKEN:
        m->broken = (el_broken_message){generation, el_json_text(object, "why"),
                                        el_json_integer(object, "suspect"),
                                        el_json_flag(object, "out_of_step")};
        return true;
    case EL_WORKER_WAITING:
        m->waiting = (el_waiting_message){generation, el_json_text(object, "what"),
                                          el_json_integer(object, "suspect"),
                                          el_json_integer(object, "silent_ms")};
        return m->waiting.silent_ms >= 0;
    case EL_WORKER_SAVED: m->saved_step = step; return true;
    case EL_WORKER_CONFIRM:
        m->confirm = (el_confirm_message){generation, el_json_integer(object, "question")};
        return true;
    case EL_WORKER_COMPUTING:
    case EL_WORKER_FAULTY: m->text = el_json_text(object, "text"); return true;
    case EL_WORKER_LEFT:
        m->left = (el_left_message){.step = step,
                                    .last = el_json_flag(object, "last"),
                                    .stopped = el_json_flag(object, "stopped"),
                                    .failed = el_json_flag(object, "failed"),
                                    .out_of_time = el_json_flag(object, "out_of_time")};
        return true;
    case EL_WORKER_FINISHED:
        m->finished = (el_finished_message){.step = step,
                                            .digest = el_json_text(object, "digest"),
                                            .already = el_json_flag(object, "already"),
                                            .part = el_json_flag(object, "part")};
        return true;
    case EL_WORKER_ERROR: return read_error(object, &m->error);
    }
    return false;
}

bool el_worker_message_from_json(const json_t *object, el_worker_message *out)
{
    size_t type;
    if (!el_json_choice(object, "type", worker_types, EL_COUNT(worker_types), &type)) return false;
    el_worker_message message = {.type = (el_worker_message_type)type};
    if (!read_worker_fields(object, &message)) return false;
    *out = message;
    return true;
}

static json_t *offer_to_json(const char *type, const el_offer_message *offer)
{
    char secret[EL_KEY_TEXT_BYTES];
    el_secret_encode(&offer->secret, secret);
    return json_pack("{s:s, s:s, s:o, s:I, s:o}", "type", type, "secret", secret, "fatal_steps",
                     el_fatal_steps_to_json(&offer->fatal_steps), "worker",
                     (json_int_t)offer->worker, "generation",
                     el_generation_to_json(&offer->generation));
}

json_t *el_agent_message_to_json(const el_agent_message *m)
{
    const char *type = agent_types[m->type];
    switch (m->type) {
    case EL_AGENT_GENERATION: return offer_to_json(type, &m->offer);
    case EL_AGENT_LEAVE:
        return json_pack("{s:s, s:b, s:I}", "type", type, "all", m->leave.all, "step_ms",
                         (json_int_t)m->leave.step_ms);
    case EL_AGENT_SAVE:
        return json_pack("{s:s, s:I}", "type", type, "step", (json_int_t)m->save_step);
    case EL_AGENT_ABORT:
        return json_pack("{s:s, s:I}", "type", type, "generation", (json_int_t)m->aborted);
    case EL_AGENT_CONFIRMED:
        return json_pack("{s:s, s:I, s:b}", "type", type, "question",
                         (json_int_t)m->confirmed.question, "current", m->confirmed.current);
    }
    return NULL;
}

static bool read_agent_fields(const json_t *object, el_agent_message *m)
{
    switch (m->type) {
    case EL_AGENT_GENERATION:
        m->offer.worker = el_json_integer(object, "worker");
        m->offer.fatal_steps = el_fatal_steps_from_json(json_object_get(object, "fatal_steps"));
        return el_secret_decode(&m->offer.secret, el_json_text(object, "secret")) &&
               el_generation_from_json(json_object_get(object, "generation"), &m->offer.generation);
    case EL_AGENT_LEAVE:
        m->leave =
            (el_leave_message){el_json_flag(object, "all"), el_json_integer(object, "step_ms")};
        return m->leave.step_ms >= 0;
    case EL_AGENT_SAVE: m->save_step = el_json_integer(object, "step"); return m->save_step >= 0;
    case EL_AGENT_ABORT: m->aborted = el_json_integer(object, "generation"); return true;
    case EL_AGENT_CONFIRMED:
        m->confirmed = (el_confirmed_message){el_json_integer(object, "question"),
                                              el_json_flag(object, "current")};
        return true;
    }
    return false;
}

bool el_agent_message_from_json(const json_t *object, el_agent_message *out)
{
    size_t type;
    if (!el_json_choice(object, "type", agent_types, EL_COUNT(agent_types), &type)) return false;
    el_agent_message message = {.type = (el_agent_message_type)type};
    if (!read_agent_fields(object, &message)) return false;
    *out = message;
    return true;
}
