/* Which weights a run starts from, or an evaluation scores. */
#ifndef EL_TRAINER_APP_STARTING_POINT_H
#define EL_TRAINER_APP_STARTING_POINT_H

#include "elastic.h"
#include "trainer/app/recipe.h"

/* Sets the fields of `config` that name the starting point and say how to read it. */
void el_starting_point_configure(const el_arguments *arguments, const el_recipe *recipe,
                                 elastic_config *config);
/* Warns if a run would begin without the weights that its job relies on. */
void el_starting_point_warn(const el_arguments *arguments, const el_recipe *recipe);

#endif
