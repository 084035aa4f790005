/* Six agents named a to f, none of which has registered, and an empty store. */
#ifndef EL_TESTS_SCENE_H
#define EL_TESTS_SCENE_H

#include "actors.h"

enum { A, B, C, D, E, F, G, H, ACTORS };

typedef struct {
    store store;
    actor actors[ACTORS];
    uint64_t now_ms;
} scene;

/* A test whose *state is a scene, in which each agent has `--nodes 1:8`. */
#define scene_test(test) cmocka_unit_test_setup_teardown(test, make_scene, remove_scene)
int make_scene(void **state);
int remove_scene(void **state);

/* Puts the keys of the agents with these names, in this order. */
void scene_publish(scene *s, const char *names);
/* Marks those agents as holders of state, and puts their keys. */
void scene_hold(scene *s, const char *names);

#endif
