/* libdlrun: a worker's view of its job, and safe use of the job's output directory. dlrun(3) is the reference.
 *
 * The binary interface is stable: later releases add functions and status codes, and change none. Outside dlrun the
 * process is a world of one. Any thread may call any function, but a handle is for one thread at a time. */
#ifndef DLRUN_DLRUN_H
#define DLRUN_DLRUN_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define DLRUN_API __attribute__((visibility("default")))
#else
#define DLRUN_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Errors. A function that fails sets what it would have returned through a pointer to NULL or 0. */

typedef int dlrun_status;

enum {
  DLRUN_OK = 0,
  DLRUN_ERROR_USAGE = 1,        /* A bad argument or name, no output directory, or a call that a child may not make. */
  DLRUN_ERROR_TIMEOUT = 2,      /* The message names who is missing. */
  DLRUN_ERROR_RANK_GONE = 3,    /* The wait can no longer end. */
  DLRUN_ERROR_CONFLICT = 4,     /* Two ranks publish one name, or disagree about a step or a root. */
  DLRUN_ERROR_FAILED = 5,       /* Another caller aborted the checkpoint or the once. */
  DLRUN_ERROR_IO = 6,           /* The file system refused. */
  DLRUN_ERROR_INTERRUPTED = 7,  /* A signal handler without SA_RESTART ran during the wait. */
  DLRUN_ERROR_DISCONNECTED = 8, /* The job cannot be reached. */
  DLRUN_ERROR_OTHER = 9         /* No memory or descriptors, or an error that only a later dlrun knows. */
};

/* These two describe the calling thread's last failure, until its next one. */
DLRUN_API const char* dlrun_error_message(void);
DLRUN_API int dlrun_error_exit_status(void); /* What was given to dlrun_once_abort, else 1. */

DLRUN_API const char* dlrun_status_name(dlrun_status status);
DLRUN_API const char* dlrun_version(void);

/* The job. It and its strings last as long as the process. None of these waits for another rank. */

typedef struct dlrun_job dlrun_job;

DLRUN_API dlrun_status dlrun_current(dlrun_job** job);

DLRUN_API int dlrun_rank(const dlrun_job* job);
DLRUN_API int dlrun_world_size(const dlrun_job* job);
DLRUN_API int dlrun_local_rank(const dlrun_job* job);
DLRUN_API int dlrun_local_world_size(const dlrun_job* job);
DLRUN_API int dlrun_node_rank(const dlrun_job* job);
DLRUN_API int dlrun_writer_rank(const dlrun_job* job);
DLRUN_API int dlrun_is_writer(const dlrun_job* job);
DLRUN_API int dlrun_is_node_leader(const dlrun_job* job);
DLRUN_API int dlrun_attempt(const dlrun_job* job);
DLRUN_API int dlrun_device(const dlrun_job* job); /* For cudaSetDevice; -1 without a GPU. */
DLRUN_API const char* dlrun_job_id(const dlrun_job* job);
DLRUN_API const char* dlrun_host(const dlrun_job* job);
DLRUN_API const char* dlrun_output_dir(const dlrun_job* job); /* NULL in a job without --output-dir. */

/* These may touch the file system. `*path` is NULL where there is no such directory. */
DLRUN_API dlrun_status dlrun_rank_dir(dlrun_job* job, const char** path);
DLRUN_API dlrun_status dlrun_scratch(dlrun_job* job, const char** path);
DLRUN_API dlrun_status dlrun_resume_from(dlrun_job* job, const char** path);

DLRUN_API dlrun_status dlrun_heartbeat(dlrun_job* job);
DLRUN_API dlrun_status dlrun_stop_requested(dlrun_job* job, int* requested);

/* Files in the output directory. Every commit and abort in this header frees its handle, whatever it returns, and every
 * abort accepts NULL. */

/* For every rank to call; only the writer writes. */
DLRUN_API dlrun_status dlrun_write_text(dlrun_job* job, const char* name, const char* text);
DLRUN_API dlrun_status dlrun_write_bytes(dlrun_job* job, const char* name, const void* data, size_t size);

typedef struct dlrun_publication dlrun_publication;

/* Make a file or a directory at the path; the commit puts it in place in one step. */
DLRUN_API dlrun_status dlrun_publish_begin(dlrun_job* job, const char* name, dlrun_publication** publication);
DLRUN_API const char* dlrun_publish_path(const dlrun_publication* publication);
DLRUN_API dlrun_status dlrun_publish_commit(dlrun_publication* publication);
DLRUN_API void dlrun_publish_abort(dlrun_publication* publication);

DLRUN_API dlrun_status dlrun_remove(dlrun_job* job, const char* name);

/* Bytes from another rank, at most 16 MiB. A NUL follows them, which the size does not count. */

typedef struct dlrun_buffer dlrun_buffer;

DLRUN_API const void* dlrun_buffer_data(const dlrun_buffer* buffer);
DLRUN_API size_t dlrun_buffer_size(const dlrun_buffer* buffer);
DLRUN_API void dlrun_buffer_free(dlrun_buffer* buffer);

/* Work that one caller does for all. */

#define DLRUN_NO_TIMEOUT INT64_C(-1)

enum { DLRUN_ONCE_PER_JOB = 0, DLRUN_ONCE_PER_NODE = 1 };

typedef struct dlrun_once dlrun_once;

/* The first caller gets `*once`, does the work, and commits or aborts. The others wait, and get NULL there and the
 * committed bytes in `*result`. With a `key` the result outlives the job. `key` and `result` may be NULL. */
DLRUN_API dlrun_status dlrun_once_begin(dlrun_job* job, const char* name, int scope, const char* key,
                                        int64_t timeout_ms, dlrun_once** once, dlrun_buffer** result);
DLRUN_API dlrun_status dlrun_once_commit(dlrun_once* once, const void* data, size_t size);
DLRUN_API void dlrun_once_abort(dlrun_once* once, const char* reason, int exit_status);

/* Collectives: every rank calls them, and no forked child may. */

DLRUN_API dlrun_status dlrun_barrier(dlrun_job* job, const char* name, int64_t timeout_ms);

/* Only the root's `data` counts. Every rank, the root too, gets it in `*result`. */
DLRUN_API dlrun_status dlrun_broadcast(dlrun_job* job, const char* name, int root, const void* data, size_t size,
                                       int64_t timeout_ms, dlrun_buffer** result);

typedef struct dlrun_checkpoint dlrun_checkpoint;

/* Beginning waits for no other rank. The commit returns once all have committed and this node sees the result. */
DLRUN_API dlrun_status dlrun_checkpoint_begin(dlrun_job* job, int64_t step, int64_t timeout_ms,
                                              dlrun_checkpoint** checkpoint);
DLRUN_API const char* dlrun_checkpoint_dir(const dlrun_checkpoint* checkpoint);
DLRUN_API dlrun_status dlrun_checkpoint_set_metric(dlrun_checkpoint* checkpoint, const char* name, double value);
DLRUN_API dlrun_status dlrun_checkpoint_commit(dlrun_checkpoint* checkpoint, int64_t timeout_ms);
DLRUN_API void dlrun_checkpoint_abort(dlrun_checkpoint* checkpoint, const char* reason);

#ifdef __cplusplus
}
#endif

#endif /* DLRUN_DLRUN_H */
