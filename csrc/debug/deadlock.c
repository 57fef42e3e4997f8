/* Deadlock detection. It keeps no state of its own: it reads the task tree. */
#include "debug/deadlock.h"

#include "bind/error.h"
#include "group/group.h"
#include "sched/root.h"
#include "signal/state.h"

static bool descends_from(const fo_task *task, const fo_task *ancestor) {
  while (task && task != ancestor)
    task = task->parent;
  return task != NULL;
}

/* Whether the task, which is below `holder`, can move only when its children do, when another task
 * below `holder` does, or when it gets a slot of the pool. */
static bool waits_within(fo_task *task, const fo_task *holder, const fo_pool *pool) {
  if (task->state == FO_TASK_JOINING)
    return true;
  if (task->state != FO_TASK_WAITING)
    return false;
  if (task->wait != &fo_group_wait) {
    fo_future *watched = fo_source_watched(task);
    return descends_from(watched ? watched->task : fo_future_awaited(task), holder);
  }
  const fo_group *group = task->wait_subject;
  const fo_claim *claim = &group->options.claim;
  if (fo_timer_armed(&group->deadline) || fo_timer_armed(&group->options.pace) ||
      fo_watch_has_deadline(&group->signal) || fo_watch_has_deadline(&group->options.stop))
    return false;
  return !claim->pool || claim->pool == pool || !fo_list_linked(&claim->queued);
}

static bool is_stuck(fo_task *holder, const fo_pool *pool) {
  for (fo_task *task = holder; task; task = fo_task_next(holder, task, true))
    if (!waits_within(task, holder, pool))
      return false;
  return true;
}

static bool all_stuck(fo_pool *pool) {
  FO_EACH(link, &pool->holders) {
    fo_group *group = FO_CONTAINER(link, fo_group, options.claim.holding);
    fo_link *child = &group->owner->children;
    for (int64_t i = 0; i < group->tasks; i++) {
      child = child->previous;
      fo_task *task = FO_CONTAINER(child, fo_task, sibling);
      if (fo_group_holds(task, pool) && !is_stuck(task, pool)) {
        /* It is likely to be the one that can move next time as well. */
        fo_list_remove(link);
        fo_list_prepend(&pool->holders, link);
        return false;
      }
    }
  }
  return true;
}

static fo_group *newest_nested(fo_pool *pool) {
  fo_link *link = pool->queue.previous;
  while (!FO_CONTAINER(link, fo_claim, queued)->nested)
    link = link->previous;
  return FO_CONTAINER(link, fo_group, options.claim.queued);
}

/* Building the error may run a finalizer that ends the wait in another way. */
static void fail(lua_State *L, fo_task *task) {
  if (task->state == FO_TASK_WAITING)
    fo_wait_fail(L, task);
  else
    lua_pop(L, 1);
}

static void fail_request(lua_State *L, fo_group *request, const fo_pool *pool) {
  fo_task *holder = request->owner;
  while (!fo_group_holds(holder, pool))
    holder = holder->parent;
  fo_site asked;
  fo_site held;
  fo_site_of_task(L, request->owner, &asked);
  const char *holding_call = fo_group_origin(L, holder, &held);
  fo_error_push(L, request->engine, "deadlock",
                "%s at %s waits for a slot of a pool whose every slot is held by a task that is "
                "waiting too, such as its own caller, %s at %s",
                request->call, asked.text, holding_call, held.text);
  fail(L, request->owner);
}

void fo_deadlock_check_pools(lua_State *L, fo_engine *engine) {
  for (fo_link *link = engine->suspect_pools.next; link != &engine->suspect_pools;) {
    fo_pool *pool = FO_CONTAINER(link, fo_pool, suspect);
    link = link->next;
    if (pool->active >= pool->limit && all_stuck(pool)) {
      fail_request(L, newest_nested(pool), pool);
      link = engine->suspect_pools.next;
    }
  }
}

/* Whether the task is in a wait that nothing has begun to end. */
static bool is_waiting(const fo_task *task) {
  return task->state == FO_TASK_WAITING && !fo_task_cancelled(task) &&
         !(task->extras && task->extras->wait_error);
}

static void append_wait(lua_State *L, fo_task *task) {
  fo_wait_text text;
  fo_site site;
  fo_site_of_task(L, task, &site);
  lua_pushfstring(L, "%s at %s", fo_wait_describe(task, &text), site.text);
  lua_concat(L, 2);
}

static void fail_newest(lua_State *L, fo_task *top, fo_task *newest) {
  enum { MOST_LISTED = 8 };
  lua_pushliteral(L, "");
  append_wait(L, newest);
  lua_pushliteral(L, " can never end: every task is waiting, and nothing can wake any");
  lua_concat(L, 2);
  int listed = 0;
  for (fo_task *task = top; task && listed < MOST_LISTED; task = fo_task_next(top, task, true)) {
    if (task != newest && is_waiting(task) && !fo_source_watched(task)) {
      lua_pushstring(L, listed++ ? ", " : "; also waiting: ");
      lua_concat(L, 2);
      append_wait(L, task);
    }
  }
  fo_error_push(L, fo_task_engine(top), "deadlock", "%s", lua_tostring(L, -1));
  lua_remove(L, -2);
  fail(L, newest);
}

bool fo_deadlock_check_root(lua_State *L, fo_root *root) {
  fo_engine *engine = root->engine;
  if (engine->clock.foreground || engine->io_waits || fo_alarms_observed(engine))
    return false;
  fo_task *newest = NULL;
  for (fo_task *task = &root->task; task; task = fo_task_next(&root->task, task, true))
    if (is_waiting(task) && (!newest || task->timer.node.order > newest->timer.node.order))
      newest = task;
  if (newest)
    fail_newest(L, &root->task, fo_source_watched(newest) ? newest->parent : newest);
  return newest != NULL;
}
