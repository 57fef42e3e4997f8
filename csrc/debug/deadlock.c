/* Deadlock detection. It reads the task tree, and marks what it has found blocked so as to read
 * each part only once until something there moves. */
#include "debug/deadlock.h"

#include "group/group.h"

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
    fo_future *watched = fo_group_watched(task);
    return descends_from(watched ? watched->task : fo_future_awaited(task), holder);
  }
  const fo_group *group = task->wait_subject;
  const fo_claim *claim = &group->claim;
  if (fo_cutoff_deadline(&group->cutoff) != FO_NEVER || fo_timer_armed(&group->stagger_timer) ||
      fo_watch_deadline(&group->stop) != FO_NEVER)
    return false;
  return !claim->pool || claim->pool == pool || !fo_list_linked(&claim->queued);
}

/* A task below it that holds a slot too is left to the check of that slot. */
static bool is_blocked(fo_task *holder, const fo_pool *pool) {
  for (fo_task *task = holder; task;) {
    bool own = task == holder || !fo_group_holds(task, pool);
    if (own && !waits_within(task, holder, pool))
      return false;
    task->blocked |= own;
    task = fo_task_next(holder, task, own);
  }
  return true;
}

static bool all_blocked(fo_pool *pool) {
  while (!fo_list_empty(&pool->slots)) {
    fo_slot *slot = FO_CONTAINER(pool->slots.next, fo_slot, link);
    if (!slot->task || !is_blocked(slot->task, pool))
      return false;
    fo_list_remove(&slot->link);
    fo_list_append(&pool->blocked_slots, &slot->link);
  }
  return true;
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

bool fo_deadlock_suspected(const fo_engine *engine) {
  return engine->pools && !fo_list_empty(&engine->pools->suspects);
}

void fo_deadlock_check_pools(lua_State *L, fo_engine *engine) {
  if (!engine->pools)
    return;
  fo_link *suspects = &engine->pools->suspects;
  for (fo_link *link = suspects->next; link != suspects;) {
    fo_pool *pool = FO_CONTAINER(link, fo_pool, suspect);
    link = link->next;
    if (pool->active >= pool->limit && all_blocked(pool)) {
      fail_request(L, FO_CONTAINER(pool->nested.previous, fo_group, claim.nested), pool);
      link = suspects->next;
    }
  }
}

/* Whether the task is in a wait that nothing has begun to end. */
static bool is_waiting(const fo_task *task) {
  return task->state == FO_TASK_WAITING && !fo_task_cancelled(task) &&
         !(task->extras && task->extras->wait_error);
}

/* Whether it only waits on behalf of a group. */
static bool is_proxy(const fo_task *task) {
  return task->role->woken != NULL;
}

static void append_wait(lua_State *L, fo_task *task) {
  fo_wait_text text;
  fo_site site;
  fo_site_of_task(L, task, &site);
  /* A group's counts are left out: LuaJIT takes quadratic time to intern many long messages that
   * differ only in a few digits. */
  const fo_group *group = task->wait == &fo_group_wait ? task->wait_subject : NULL;
  bool brief = group && !(group->pool && fo_list_linked(&group->claim.queued));
  lua_pushfstring(L, "%s at %s", brief ? group->call : fo_wait_describe(task, &text), site.text);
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
    if (task != newest && is_waiting(task) && !is_proxy(task)) {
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
  for (fo_link *link = root->waiting.previous; link != &root->waiting; link = link->previous) {
    fo_task *newest = FO_CONTAINER(link, fo_task, queue);
    if (is_waiting(newest)) {
      fail_newest(L, &root->task, is_proxy(newest) ? newest->parent : newest);
      return true;
    }
  }
  return false;
}
