/* The settings in a node's key. Only nodes whose settings agree are seated together. */
#ifndef EL_AGENT_NODE_SETTINGS_H
#define EL_AGENT_NODE_SETTINGS_H

#include "common/cli/options.h"
#include "common/protocol/secret.h"
#include "rendezvous/view.h"

#define EL_START_SETTING "starting point"

#define EL_NUMERICS_SETTING "numerics"

/* The agent's own part of them. `secret` may be NULL. Returns NULL if out of memory. */
json_t *el_node_settings_create(el_range nodes, const el_secret *secret);
/* EL_INVALID unless etcd would take a node's key with them, and the keys of `nodes` such nodes
 * could be read back. */
el_status el_node_settings_check_size(const json_t *settings, int64_t nodes, size_t workers,
                                      el_error *err);
/* Adds the ways out to a message that lists how two nodes' settings differ. */
void el_node_settings_advise(el_error *err, const json_t *ours, const json_t *theirs);
/* For --allow-unlike: takes on the group's numerics. Returns whether that changed anything. */
bool el_node_settings_borrow_numerics(el_node *self, const el_view *view);
/* Where the run began, by a node that holds its state; NULL if none is known to. */
const char *el_node_settings_running_start(const el_node *self, const el_view *view);

#endif
