/* Crews and their workers. A crew is freed with its root. Worker records are kept for reuse for as
 * long as the engine, because nginx reads a semaphore again after the thread that it woke has run.
 */
#include <limits.h>
#include <stdlib.h>

#include "bind/error.h"
#include "debug/deadlock.h"
#include "host/nginx/state.h"

static fo_worker *take_worker(fo_nginx *nginx) {
  fo_link *link = fo_list_shift(&nginx->spare_workers);
  if (link)
    return FO_CONTAINER(link, fo_worker, member);
  char *error = NULL;
  fo_worker *worker = calloc(1, sizeof *worker);
  if (worker && nginx->ngx.semaphore_new(&worker->semaphore, 0, &error) == FO_NGX_OK)
    return worker;
  free(worker);
  return NULL;
}

fo_worker *fo_crew_join(lua_State *L, fo_crew *crew) {
  fo_nginx *nginx = crew->nginx;
  fo_worker *worker = take_worker(nginx);
  if (!worker)
    fo_raise_no_memory(L);
  *worker = (fo_worker){.crew = crew, .thread = L, .semaphore = worker->semaphore};
  fo_list_init(&worker->duty);
  fo_list_append(&crew->members, &worker->member);
  lua_pushthread(L);
  worker->thread_ref = fo_ref_take(L, nginx->engine, -1);
  lua_pop(L, 1);
  fo_nginx_enter(L, nginx, L, worker);
  return worker;
}

void fo_crew_dismiss(fo_worker *worker) {
  fo_nginx *nginx = worker->crew->nginx;
  fo_nginx_erase(nginx, worker->thread, worker);
  fo_ref_drop(nginx->engine, &worker->thread_ref);
  fo_list_remove(&worker->duty);
  fo_list_remove(&worker->member);
  fo_list_prepend(&nginx->spare_workers, &worker->member);
}

void fo_workers_free(fo_nginx *nginx) {
  for (fo_link *link; (link = fo_list_shift(&nginx->spare_workers));) {
    fo_worker *worker = FO_CONTAINER(link, fo_worker, member);
    nginx->ngx.semaphore_free(worker->semaphore);
    free(worker);
  }
}

void fo_worker_assign(fo_worker *worker, fo_link *duty) {
  fo_list_remove(&worker->duty);
  if (duty)
    fo_list_append(duty, &worker->duty);
}

void fo_worker_post(fo_worker *worker) {
  if (worker->state != FO_ASLEEP)
    return;
  worker->state = FO_POSTED;
  worker->crew->nginx->ngx.semaphore_post(worker->semaphore, 1);
}

void fo_worker_sleep(lua_State *L, fo_worker *worker) {
  fo_crew *crew = worker->crew;
  const fo_ngx *ngx = &crew->nginx->ngx;
  char error[128];
  size_t size = sizeof error;
  int status = FO_NGX_OK;
  /* The semaphore may still have a post for a thread that died before it came. */
  while (status == FO_NGX_OK)
    status = ngx->semaphore_wait(ngx->request_of(L), worker->semaphore, INT_MAX, error, &size);
  if (status == FO_NGX_ERROR) {
    lua_pushlstring(L, error, size);
    lua_error(L);
  }
  worker->state = FO_ASLEEP;
  fo_crew_dispatch(crew);
  fo_nginx_upkeep(crew->nginx);
}

static void request_ended(fo_resource *request) {
  fo_root_abandon(FO_CONTAINER(request, fo_crew, request)->root);
}

fo_crew *fo_crew_open(lua_State *L, fo_nginx *nginx, fo_root *root) {
  fo_crew *crew = calloc(1, sizeof *crew);
  if (!fo_list_linked(&root->link))
    fo_root_open(root, NULL);
  if (!crew) {
    fo_root_abandon(root);
    fo_raise_no_memory(L);
  }
  crew->nginx = nginx;
  crew->root = root;
  fo_resource_init(&crew->request, request_ended);
  fo_link *lists[] = {&crew->members,  &crew->idle,      &crew->running,
                      &crew->suspects, &crew->postponed, &crew->detached};
  for (size_t i = 0; i < sizeof lists / sizeof(fo_link *); i++)
    fo_list_init(lists[i]);
  root->host_state = crew;
  return crew;
}

void fo_crew_lead(lua_State *L, fo_crew *crew) {
  crew->heir = fo_request_resources(L, crew->nginx);
  crew->driver = fo_crew_join(L, crew);
  fo_list_prepend(crew->heir, &crew->request.link);
  crew->root->task.thread = L;
}

void fo_crew_free(fo_crew *crew) {
  while (!fo_list_empty(&crew->members)) {
    fo_worker *worker = FO_CONTAINER(crew->members.next, fo_worker, member);
    /* If only the driver was killed, the others wake to find no crew, unwind and return. */
    if (worker != crew->driver && !crew->nginx->engine->binding.closed)
      fo_worker_post(worker);
    fo_crew_dismiss(worker);
  }
  if (crew->nginx->hiring == crew)
    crew->nginx->hiring = NULL;
  fo_list_remove(&crew->request.link);
  fo_list_remove(&crew->postponed);
  crew->nginx->detached_count -= fo_list_linked(&crew->detached);
  fo_list_remove(&crew->detached);
  free(crew);
}

bool fo_crew_may_go_on(fo_crew *crew) {
  if (!crew->owed_a_step && !fo_list_linked(&crew->postponed) && fo_nginx_slice_spent()) {
    /* The crew that spent the slice comes here first, and so goes last. */
    fo_list_prepend(&crew->nginx->postponed, &crew->postponed);
    fo_nginx_schedule(crew->nginx);
  }
  return !fo_list_linked(&crew->postponed);
}

static fo_worker *worker_for(fo_crew *crew, fo_task *task) {
  if (task->state == FO_TASK_WOKEN && task->thread)
    return fo_nginx_find(crew->nginx, task->thread);
  return fo_list_empty(&crew->idle) ? crew->driver : FO_CONTAINER(crew->idle.next, fo_worker, duty);
}

void fo_crew_dispatch(fo_crew *crew) {
  fo_root *root = crew->root;
  if (!crew->driver || crew->serving || root->dead)
    return;
  fo_task *task = fo_root_front(root);
  /* nginx reuses the thread of a driver that has gone, and the record of it with it. */
  fo_worker *worker = task == &root->task ? crew->driver : task ? worker_for(crew, task) : NULL;
  if (worker && worker->state == FO_ASLEEP && fo_crew_may_go_on(crew))
    fo_worker_post(worker);
  if (!fo_list_empty(&crew->suspects) || root->task.state == FO_TASK_ENDED)
    fo_worker_post(crew->driver);
}

fo_task *fo_crew_serve(lua_State *L, fo_crew *crew) {
  fo_engine *engine = crew->root->engine;
  fo_task *task = NULL;
  crew->serving = true;
  while ((task = fo_root_front(crew->root)) && fo_task_step_inline(L, task))
    continue;
  if (!task && fo_deadlock_suspected(engine))
    fo_deadlock_check_pools(L, engine);
  fo_flush(L, engine);
  crew->serving = false;
  return fo_root_front(crew->root);
}

/* A driver is gone after ngx.exit, ngx.exec or ngx.thread.kill, all of which the request can
 * outlive. If it was asleep, its semaphore has lost its waiter. */
static bool lost_its_sleeper(const fo_worker *driver) {
  int expected = driver->state == FO_POSTED ? 0 : -1;
  return driver->state != FO_AWAKE &&
         driver->crew->nginx->ngx.semaphore_count(driver->semaphore) != expected;
}

void fo_crews_bury(fo_link *resources) {
  while (!fo_list_empty(resources)) {
    fo_resource *newest = FO_CONTAINER(resources->next, fo_resource, link);
    if (newest->close != request_ended ||
        !lost_its_sleeper(FO_CONTAINER(newest, fo_crew, request)->driver))
      return;
    newest->close(FO_CONTAINER(fo_list_shift(resources), fo_resource, link));
  }
}

void fo_crew_check(fo_crew *crew) {
  fo_worker *driver = crew->driver;
  if (!driver || crew->leaving)
    return;
  /* No Lua is running now, so a driver that lives is asleep. */
  if (driver->state == FO_AWAKE || lost_its_sleeper(driver)) {
    fo_root_abandon(crew->root);
    return;
  }
  fo_list_splice(&crew->suspects, &crew->running);
  fo_crew_dispatch(crew);
}
