/* The staged interface to a layer of experts. */
#include "errors.h"
#include "experts/job.h"
#include "threads.h"

#define JOB_MAGIC 0x6c6f777265787074U

lowgemm_status lowgemm_experts_bytes(const lowgemm_experts *experts, const lowgemm_input *x,
                                     size_t threads, size_t *scratch_bytes) {
    ExpertLayer layer;
    TRY(check_pointer("scratch_bytes", scratch_bytes));
    TRY(lowgemm_make_layer(experts, x, &layer));
    TRY(lowgemm_check_thread_count(threads));
    return lowgemm_expert_job_bytes(&layer, threads, scratch_bytes);
}

lowgemm_status lowgemm_experts_prepare(const lowgemm_experts *experts, const lowgemm_input *x,
                                       const lowgemm_output *y, size_t threads, void *scratch,
                                       size_t scratch_bytes, size_t *stages) {
    ExpertLayer layer;
    size_t needed;
    TRY(check_pointer("stages", stages));
    TRY(lowgemm_make_layer(experts, x, &layer));
    TRY(lowgemm_bind_layer(&layer, y));
    TRY(lowgemm_check_thread_count(threads));
    TRY(lowgemm_expert_job_bytes(&layer, threads, &needed));
    TRY(check_scratch(scratch, scratch_bytes, needed));
    const Product output = shape_of_y(&layer);
    TRY(lowgemm_check_apart(&output, &layer.y, "scratch", one_run(scratch, needed)));
    ExpertJob *job = lowgemm_start_expert_job(&layer, threads, scratch);
    job->magic = JOB_MAGIC ^ (uintptr_t)job;
    *stages = job->stage_count;
    return LOWGEMM_OK;
}

lowgemm_status lowgemm_experts_run(void *scratch, size_t scratch_bytes, size_t stage,
                                   size_t thread) {
    TRY(check_scratch(scratch, scratch_bytes, LINE + sizeof(ExpertJob)));
    ExpertJob *job = job_in(scratch);
    if (job->magic != (JOB_MAGIC ^ (uintptr_t)job))
        return FAIL(LOWGEMM_INVALID,
                    "scratch: expected what lowgemm_experts_prepare wrote at this address");
    TRY(check_scratch(scratch, scratch_bytes, job->scratch_bytes));
    if (stage >= job->stage_count)
        return FAIL(LOWGEMM_INVALID, "stage: expected 0 to %zu, got %zu", job->stage_count - 1,
                    stage);
    if (thread >= job->threads)
        return FAIL(LOWGEMM_INVALID, "thread: expected 0 to %zu, got %zu", job->threads - 1,
                    thread);
    lowgemm_run_expert_stage(job, stage, thread);
    return LOWGEMM_OK;
}
