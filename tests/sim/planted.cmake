# The planted simulators are built only when their tests are run.
add_custom_target(planted)
add_test(NAME sim_build_planted
         COMMAND "${CMAKE_COMMAND}" --build "${PROJECT_BINARY_DIR}" --target planted)
set_tests_properties(sim_build_planted PROPERTIES FIXTURES_SETUP planted RUN_SERIAL ON COST 100)
slow_tests(sim_build_planted)

# plant(NAME FILE FINDING OPTIONS OLD NEW [OLD NEW]): the simulator with a patched copy of FILE in
# place of the real one, and a test that some seed then reports FINDING. The OPTIONS steer the seeds
# towards a bug that is rare, or name a file in scripts/ that is run in their place. If OLD is no
# longer in the file the build goes on, and the test fails.
function(plant name file finding options)
  if(options MATCHES "\\.txt$")
    set(options "--script;${CMAKE_CURRENT_SOURCE_DIR}/scripts/${options}")
  endif()
  set(original "${PROJECT_SOURCE_DIR}/${file}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${original}")
  file(READ "${original}" text)
  math(EXPR last "${ARGC} - 2")
  foreach(old RANGE 4 ${last} 2)
    math(EXPR new "${old} + 1")
    string(FIND "${text}" "${ARGV${old}}" found)
    if(found EQUAL -1)
      add_test(NAME sim_finds_${name}
               COMMAND sh -c "echo 'tests/sim/planted.cmake no longer fits ${file}' && false")
      return()
    endif()
    string(REPLACE "${ARGV${old}}" "${ARGV${new}}" text "${text}")
  endforeach()
  set(copy "${CMAKE_CURRENT_BINARY_DIR}/planted/${name}.c")
  file(GENERATE OUTPUT "${copy}" CONTENT "${text}")
  sim_program(sim_${name} "${copy}" no_deadlock_watch.c)
  target_compile_options(sim_${name} PRIVATE -w)
  set_target_properties(sim_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  add_dependencies(planted sim_${name})
  add_test(NAME sim_finds_${name}
           COMMAND "${CMAKE_COMMAND}" "-DSIM=$<TARGET_FILE:sim>" "-DPLANTED=$<TARGET_FILE:sim_${name}>"
                   "-DFINDING=${finding}" "-DOPTIONS=${options}"
                   -P "${CMAKE_CURRENT_SOURCE_DIR}/find_planted.cmake")
  set_tests_properties(sim_finds_${name} PROPERTIES TIMEOUT 600 FIXTURES_REQUIRED planted)
  slow_tests(sim_finds_${name})
endfunction()

plant(commit_without_vote trainer/core/job.c "a commit differs" ""
  "EL_TRY(el_job_vote(job, ballot, task->sums->count, err));"
  "(void)el_job_vote(job, ballot, task->sums->count, err);")

plant(commit_without_replica_check trainer/core/step.c "a commit differs" ""
  "!el_comparison_is_equal(ballot->checksum)" "false")

plant(accumulator_held_twice trainer/core/task.c "a commit differs"
  return_to_an_unfinished_step.txt
  "!el_assignment_disjoint(assignment)" "false")

plant(lowest_rank_wins trainer/core/state/census.c "step is lost|checkpoint .* is read"
  "--fault;paused at a fault point"
  "newest = EL_MAX(newest, ranks[i].held);" "newest = newest ? newest : ranks[i].held;")

plant(joiners_before_holders rendezvous/seating.c "step is lost|checkpoint .* is read|not settle" ""
  "int claim = 3; claim >= 0; claim--" "int claim = 0; claim <= 3; claim++")

plant(swap_without_compare rendezvous/transaction.c "follows generation" ""
  "require(t, is_generation(prefix, facts->view)) &&" "")

plant(any_complaint_believed rendezvous/blame.c "no progress|not settle" ""
  "!has_answered(&nodes[accused], &nodes[accuser]) && !mutual" "true"
  "pardon(c, i);" ";")

# Narrow sums, and the exchange that overlaps.

plant(wrapped_sum_committed trainer/core/task.c "a commit differs" ""
  "EL_TRY(resend_overflowed(task, group, err));" "")

plant(resent_without_vote trainer/core/task.c "a commit differs"
  kill_in_a_second_exchange.txt
  "(void)el_fault_point(EL_POINT_SUMS_RESENT);" "return EL_OK;")

plant(bucket_leaves_early trainer/core/sum/arrivals.c "a commit differs" ""
  ".missing = (long)addends;" ".missing = addends > 0;")

plant(retraction_ignored trainer/core/step.c "a commit differs"
  "--fault;value retracted"
  "if (ballot->retracted) return EL_TASK_RETRACTED;" "")

# Catching up.

plant(replayed_out_of_order trainer/core/state/backlog.c "a replayed step differs"
  "--fault;step replayed"
  "el_backlog_step(backlog)->results" "backlog->steps[backlog->count - backlog->replayed].results"
  "release_results(backlog, backlog->replayed);" "")

plant(leaver_counts_on_a_learner trainer/core/step.c "its last holder"
  catch_up_only_donor_drained.txt
  "    if (shared->catch_up == EL_CATCH_UP_UNDER_WAY)"
  "    if (shared->catch_up == EL_CATCH_UP_UNDER_WAY && ballot->leaving) return EL_STEP_HAND_OVER;
    if (shared->catch_up == EL_CATCH_UP_UNDER_WAY)")

plant(leaver_counts_on_a_replay trainer/core/step.c "its last holder"
  catch_up_learner_dies_under_a_leaver.txt
  "ballot->leaving && shared->catch_up == EL_CATCH_UP_REPLAYING" "false")

plant(learner_said_to_hold trainer/core/joining.c "its last holder"
  catch_up_hung_donor.txt
  "(status == EL_OK && state->held)" "status == EL_OK")

plant(overwritten_start_used trainer/core/state/heal.c "a commit differs"
  catch_up_only_donor_dies.txt
  "heal->state->lacks_start" "false")

plant(check_put_off_for_good trainer/core/check/inquiry.c "a cross-check should have found"
  catch_up_over_a_cross_check.txt
  "periodic && rank < q->generation->world" "false")

# Saving and restoring.

plant(published_without_roll_call trainer/core/save/machine.c
  "could not be saved|has a bad file name" ""
  "if (m->save.duty.shards == 1) commit(m, out);" "commit(m, out);")

plant(other_copy_described trainer/core/save/writing.c "published with a wrong record" ""
  "return record->copies_differ ?" "return false ?")

plant(counted_before_the_commit trainer/core/save/machine.c "reported as saved, but is not" ""
  "if (ballot->saved_version == m->save.version) {" "if (true) {")

plant(stop_skips_the_last_save trainer/core/ending.c "a stop loses step"
  "--fault;job stopped"
  "    EL_TRY(save_last(job, job->ballot.failing"
  "    if (!job->ballot.stopping) EL_TRY(save_last(job, job->ballot.failing")

plant(best_not_awaited trainer/core/step.c "before the best weights" ""
  "if (shared->held_for_save) return EL_STEP_AWAIT_SAVE;" "")

plant(newest_pruned storage/prune.c "pruning has lost it" ""
  "if (kept < keep)" "if (kept + 1 < keep)")

plant(store_read_while_training trainer/core/save/load.c "training thread calls the store" ""
  "s->reading->call.run = run;" "s->reading->call.run = run; run(&s->reading->call);")

plant(frozen_store_awaited trainer/core/save/machine.c "waited for the store"
  "--fault;store frozen"
  "if (failed || at->ballot.hold_overdue)" "if (failed)")

plant(no_memory_is_fatal trainer/core/save/saver.c "its last holder|not struck ends"
  "--fault;no memory for a save"
  "saver->is_live = status == EL_NOMEM;" "saver->is_live = false;")

plant(output_awaited common/base/spool.c "no progress"
  "--fault;output blocked"
  "spool->busy_since_ms + SETTLE_MS - spool->settled_ms" "now_ms + 3600000")

# Devices, data and the last holder.

plant(wrong_side_blamed trainer/core/check/inquiry.c "is sound, and is blamed"
  "--fault;wrong device"
  "is_vindicated(q, i, EL_REPEATER - role)" "is_vindicated(q, i, role)")

plant(doubt_begins_too_late trainer/core/check/unchecked.c "not declared to be in doubt"
  "--fault;wrong device"
  "*from = step;" "*from = step + 1;")

plant(doubt_ends_with_its_worker trainer/core/check/unchecked.c "not declared to be in doubt"
  "--fault;wrong device"
  "seated.count < capacity" "false")

plant(nan_repeated_in_place trainer/core/check/inquiry.c "wrongly skipped|and should not"
  "--fault;NaN device"
  "witness == EL_NOBODY ? owner : witness" "owner")

plant(suspect_step_not_saved trainer/core/check/suspicion.c "its last holder"
  "--fault;micro-batch kills"
  "losses >= (nodes == 1 ? 1 : LOSSES_BEFORE_SAVE)" "false")

plant(last_holder_killed_at_once agent/supervise/in_place_deadlines.c "its last holder"
  "--fault;micro-batch hangs"
  "|| is_spare_copy" "|| true")

# Quarantine.

plant(sick_node_let_in rendezvous/seating.c "is let in"
  "--fault;node flapping"
  "view->nodes[i].quarantine.id != 0;" "false;")

plant(outside_kill_counted agent/quarantine/faults.c "a sound node is quarantined"
  "--fault;worker killed"
  "number == SIGKILL || " "")

plant(last_holder_kept_out rendezvous/seating.c "no progress|expects something else"
  quarantined_node_is_the_last_holder.txt
  "if (!standings[i].kept_out || !is_needed) continue;" "continue;")

# These put back bugs that the simulator found in the product.

plant(reread_ignored rendezvous/rendezvous.c "no progress"
  "--fault;watch event lost"
  "if (revision < r->revision)" "if (revision <= r->revision)")

plant(smaller_side_kept rendezvous/blame.c "no progress"
  "--fault;partition that stays"
  "if (worth > best_worth)" "if (false)")

plant(reset_ring_unseen trainer/comm/tree.c "no progress"
  "--nodes;2;--fault;connection reset at a fault point"
  "{.fd = c->links->connections[EL_LINK_NEXT].fd}" "{.fd = -1}")

plant(dispute_forgotten trainer/core/state/heal.c "differs from the reference"
  "--nodes;2;--fault;bit flipped"
  "    if (state->held) {" "    if (state->held && !state->dispute.open) {")

plant(step_0_preferred_to_shards trainer/core/save/restore.c "no node has a checkpoint"
  empty_node_before_the_shards.txt
  "(min_order == 1 && replicas > 0)" "false")

plant(old_links_unwatched agent/local_node.c "no progress"
  cut_link_and_a_join.txt
  "count = keep_watching(verdicts, view, out, count);" ";")

plant(poison_repeated_on_all trainer/core/check/suspicion.c "its last holder"
  "--nodes;3;--fault;micro-batch kills"
  "suspicion->losses = LOSSES_BEFORE_SAVE;" ";")

plant(held_work_unchecked trainer/core/task.c "a cross-check should have found"
  "--fault;wrong device"
  "task->batch.training && el_checker_is_due(&task->checker, step)" "false")

plant(leaver_regroups_for_ever trainer/comm/wait.c "its last holder"
  drain_while_connecting.txt
  "leave_by_ms > 0 &&" "false &&")

plant(one_dispute_counted_thrice trainer/core/state/heal.c "have parted 3 times"
  repair_cut_short_twice.txt
  "+= !heal->any_dispute;" "+= 1;")

plant(disputed_state_counts agent/supervise/in_place_messages.c "no progress"
  disputed_state_and_a_quarantined_holder.txt
  "follower->is_disputed = true;" ";")
