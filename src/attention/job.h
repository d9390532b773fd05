/* Attention under way: what the threads share. It lies at the start of the scratch. */
#ifndef LOWGEMM_ATTENTION_JOB_H
#define LOWGEMM_ATTENTION_JOB_H

#include "attention/problem.h"
#include "team.h"

typedef struct Job Job;

lowgemm_status lowgemm_job_bytes(const Problem *problem, size_t threads, size_t *bytes);
Job *lowgemm_start_job(const Problem *problem, size_t threads, void *scratch);

/* Takes tasks until none is left. `control` may be NULL; a stop leaves the other threads none. */
void lowgemm_work_on(Job *job, const Control *control);

#endif
