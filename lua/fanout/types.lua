---@meta
-- The types of what the engine implements in C, for editors and the type checker. Never loaded.

---What every options table inherits, so that a name which it lacks is marked as a mistake.
---@class fanout.KnownNames
---@field [string] "no such option"

---@class fanout.Error
---@field kind string
---@field message string
---@field reason? any what caused it
---@field errors? table<any, any> of `aggregate`, keyed as the input
---@field retryable? boolean
---@field retry_after? number seconds
---@field url? string
---@field status? integer
---@field response? fanout.http.Response
---@field code? string|integer of `io`, such as "ENOENT", or of `exit`
---@field timeout? number of `timeout`: the seconds that the caller allowed
---@field running? any[] of a combinator's `timeout`: the keys of the entries that were running
---@field timed_out? boolean of `cancelled`: whether a deadline caused it
---@field stdout? string of `exit`
---@field stderr? string of `exit`
---@field signal? string of `exit`
---@field cause? string of `invalid` JSON: what is wrong with the text
---@field pool? string of `unavailable`: the cluster pool that cannot reach Redis
---@field attempts? fanout.Attempt[] of a call to mirrors

---@class fanout.WaitOptions: fanout.KnownNames
---@field timeout? number seconds
---@field signal? fanout.Signal

---@class fanout.Task
---@field wait fun(self: fanout.Task, opts?: fanout.WaitOptions): any, ...: any its values or its failure
---@field abort fun(self: fanout.Task, reason?: any)
---@field done fun(self: fanout.Task): boolean

---@class fanout.Future
---@field resolve fun(self: fanout.Future, ...: any): boolean whether this settled it
---@field reject fun(self: fanout.Future, err: any): boolean whether this settled it
---@field wait fun(self: fanout.Future, opts?: fanout.WaitOptions): any, ...: any

---@class fanout.Channel: userdata
---@field send fun(self: fanout.Channel, value: any, opts?: fanout.WaitOptions): true?, fanout.Error? waits for room
---@field receive fun(self: fanout.Channel, opts?: fanout.WaitOptions): any, any nil once it is closed and empty
---@field close fun(self: fanout.Channel, err?: any): boolean whether it was open
---@field items fun(self: fanout.Channel): fun(): any an iterator, which raises the error that closed it

---@class fanout.Signal: userdata
---@field aborted boolean
---@field reason any
---@field on_abort fun(self: fanout.Signal, listener: fun(reason: any)): fun() returns its remover
---@field wait fun(self: fanout.Signal): nil, fanout.Error

---@class fanout.Controller
---@field signal fanout.Signal
---@field abort fun(self: fanout.Controller, reason?: any)

---@class fanout.PoolOptions: fanout.KnownNames
---@field limit? number most at once; may be left out when there is a rate
---@field rate? number starts a second
---@field max_queue? number most callers waiting
---@field adaptive? boolean finds its own limit, up to `limit`

---@class fanout.PoolSizes: fanout.KnownNames
---@field limit? number
---@field rate? number

---@class fanout.DeferOptions: fanout.KnownNames
---@field timeout? number seconds that the function may take (5)

---@class fanout.PoolStats
---@field limit number
---@field active integer
---@field queued integer
---@field peak integer

---@class fanout.Pool
---@field map fun(self: fanout.Pool, items: fanout.Entries, fn: fanout.Mapper, opts?: fanout.Options): table?, any, any
---@field resize fun(self: fanout.Pool, limit: number|fanout.PoolSizes)
---@field pause fun(self: fanout.Pool, seconds: number) holds starts
---@field stats fun(self: fanout.Pool): fanout.PoolStats
---@field run fun<T>(self: fanout.Pool, fn: (fun(...): T), ...: any): T?, ...: any

---A limit of your own.
---@class fanout.Limit
---@field run fun(self: any, fn: function, ...: any): ...: any
---@field stats fun(self: any): { limit: number }

---@class fanout.Options : fanout.WaitOptions
---@field limit? number|fanout.Limit|fanout.Pool|fanout.cluster.Pool most entries in flight
---@field stagger? number seconds between starts, cut short by a failure
---@field stop? fanout.Signal start nothing more, and let the rest finish
---@field on_progress? fun(done: integer, total?: integer)
---@field on_result? fun(value: any, key: any, item: any): ...: any `each` only
---@field on_failure? fun(err: any, key: any, item: any): ...: any `each` only
---@field ordered? boolean `each` only: call back in input order

---@class fanout.Outcome
---@field status "fulfilled"|"rejected"
---@field value? any
---@field reason? any
---@field traceback? string if the reason was raised
---@field started? false if the entry never ran

---@class fanout.Stats
---@field tasks integer
---@field timers integer
---@field transfers integer
---@field listeners integer

---@alias fanout.Entries table|function|userdata

---@alias fanout.Mapper fun(item: any, key: any): ...: any

---@class fanout.Signals
---@field timeout fun(seconds: number): fanout.Signal
---@field any fun(signals: fanout.Signal[]): fanout.Signal
---@field aborted fun(reason?: any): fanout.Signal
---@field current fun(): fanout.Signal aborts when the current task is cancelled
---@field os fun(...: string): fanout.Signal aborts on a process signal, such as "SIGINT"

---@class fanout
---@field run fun<T>(fn: (fun(...): T), ...: any): T, ...: any runs `fn` as a task, and waits for it and its children
---@field timeout fun<T>(seconds: number, fn: (fun(...): T), ...: any): T?, ...: any
---@field with fun<T>(signal: fanout.Signal, fn: (fun(...): T), ...: any): T?, ...: any
---@field spawn fun(fn: function, ...: any): fanout.Task starts a child of the current task
---@field detach fun(fn: function, ...: any): fanout.Task starts a task that outlives its caller
---@field sleep fun(seconds: number): true
---@field yield fun(): true lets other tasks run
---@field now fun(): number monotonic seconds
---@field epoch fun(): number what `now` would have been at the start of Unix time, or of the virtual run
---@field random fun(): number in [0, 1), and the same in every virtual run
---@field defer fun(fn: fun(ok: boolean, err: any), opts?: fanout.DeferOptions) calls `fn` when the current task ends
---@field future fun(): fanout.Future
---@field all fun(entries: fanout.Entries, fn?: fanout.Mapper|fanout.Options, opts?: fanout.Options): table?, any, any every value, or the first failure and its key
---@field all_settled fun(entries: fanout.Entries, fn?: fanout.Mapper|fanout.Options, opts?: fanout.Options): table<any, fanout.Outcome>?, any
---@field race fun(entries: fanout.Entries, fn?: fanout.Mapper|fanout.Options, opts?: fanout.Options): any, ...: any the first to end
---@field any fun(entries: fanout.Entries, fn?: fanout.Mapper|fanout.Options, opts?: fanout.Options): any, ...: any the first to succeed
---@field some fun(count: integer, entries: fanout.Entries, fn?: fanout.Mapper|fanout.Options, opts?: fanout.Options): any[]?, any
---@field each fun(entries: fanout.Entries, fn?: fanout.Mapper|fanout.Options, opts?: fanout.Options): integer?, any, any how many succeeded
---@field channel fun(capacity?: number): fanout.Channel
---@field deadline fun(): number seconds until a deadline cancels this task, or math.huge
---@field queued fun(): number seconds that this task and those that ended below it waited for pool slots
---@field controller fun(): fanout.Controller
---@field signal fanout.Signals
---@field error fun(kind: string, message: string, fields?: table): fanout.Error
---@field is_error fun(value: any, kind?: string): boolean
---@field on_error fun(handler?: fun(err: any, traceback: string)): fun(err: any, traceback: string) returns the old one
---@field traceback fun(err: any): string?
---@field stats fun(): fanout.Stats
---@field dump fun(): string
local fanout = {}

-- These load at first use, which an editor cannot follow.
fanout.retry = require("fanout.policy.retry")
fanout.budget = require("fanout.policy.budget")
fanout.breaker = require("fanout.policy.breaker")
fanout.mirrors = require("fanout.policy.mirrors")
fanout.singleflight = require("fanout.policy.singleflight")
fanout.excuse = require("fanout.policy.excuse")
fanout.http = require("fanout.http")
fanout.json = require("fanout.json")
fanout.testing = require("fanout.testing")
fanout.cluster = require("fanout.cluster")
fanout.compat = require("fanout.compat")
fanout.process = require("fanout.process")
fanout.progress = require("fanout.progress")
fanout.trace = require("fanout.trace")
fanout.tcp = require("fanout.tcp")
fanout.fs = require("fanout.fs")

---@class fanout.http.Response
---@field mirror? string from a set of mirrors: the base URL that won
---@field attempts? fanout.Attempt[] from a set of mirrors

-- Options that are declared beside their code.
---@class fanout.http.Options: fanout.KnownNames
---@class fanout.http.Tls: fanout.KnownNames
---@class fanout.fs.CreateOptions: fanout.KnownNames
---@class fanout.StartTlsOptions: fanout.KnownNames

return fanout
