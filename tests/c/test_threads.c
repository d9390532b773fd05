/* The library among other threads. This file also runs under ThreadSanitizer. Only the main
 * thread can end a test, so the others report and it asserts. */
#include "cases.h"
#include "platform/cpu_count.h"

#include <dirent.h>
#include <limits.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CALLERS = 4, KIB = 1024 };

/* A product, its right answer, and an output of its own. */
typedef struct {
    const Case *c;
    lowgemm_input x;
    lowgemm_output y;
    const float *answer;
    size_t threads;
    lowgemm_status status;
} Job;

static Job job_of(const Case *c, size_t rows, size_t threads) {
    Job job = {.c = c, .x = random_input(c, rows), .y = new_output(c, rows), .threads = threads};
    job.answer = product(c, &job.x, 1);
    return job;
}

static void *run_job(void *argument) {
    Job *job = argument;
    job->status = lowgemm_matmul(job->c->weights, &job->x, &job->y, job->threads);
    return NULL;
}

/* However few CPUs there are. */
static void run_on_whole_team(Job *job) {
    lowgemm_executor team = {.struct_size = sizeof team};
    assert_ok(lowgemm_openmp(1, &team));
    team.threads = job->threads;
    job->status =
        lowgemm_matmul_on(&(lowgemm_product){job->c->weights, &job->y}, 1, &job->x, &team);
}

static void assert_done(const Job *job) {
    assert_int_equal(job->status, LOWGEMM_OK);
    assert_same_bytes(job->y.data, job->answer, job->x.rows * job->c->n * sizeof(float));
}

/* Large enough that the library does split it. */
static Case threaded_case(void) {
    Case c = case_of(format_named("nbits2-32-zp"), 208, 256, FILL_RANDOM);
    lowgemm_input x = input_of(&c, 17, NULL);
    assert_true(plan_of(&c, &x, 2).multiply_parts > 1);
    return c;
}

/* `size` is that of each thread's argument; 0 gives them all the same one. */
static void on_threads(size_t count, size_t stack, void *(*body)(void *), void *arguments,
                       size_t size) {
    pthread_t threads[CALLERS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack) {
        /* A guard that no frame can jump over. */
        assert_int_equal(pthread_attr_setguardsize(&attributes, 1024 * KIB), 0);
        assert_int_equal(pthread_attr_setstacksize(&attributes, stack), 0);
    }
    for (size_t i = 0; i < count; i++)
        assert_int_equal(
            pthread_create(&threads[i], &attributes, body, (char *)arguments + i * size), 0);
    for (size_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
    pthread_attr_destroy(&attributes);
}

static size_t threads_in_process(void) {
    size_t count = 0;
    DIR *tasks = opendir("/proc/self/task");
    expect(tasks, "cannot list the threads");
    for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static void *first_use(void *argument) {
    static const unsigned char block[18];
    lowgemm_weights *weights = NULL;
    size_t threads = 0;
    bool worked = lowgemm_from_ggml("Q4_0", block, sizeof block, 1, 32, &weights) == LOWGEMM_OK &&
                  lowgemm_default_threads(&threads) == LOWGEMM_OK;
    lowgemm_free(weights);
    /* Each thread has its own message. */
    char type[32];
    snprintf(type, sizeof type, "%p", argument);
    for (int i = 0; i < 1000; i++)
        worked &= lowgemm_from_ggml(type, block, sizeof block, 1, 32, &weights) != LOWGEMM_OK &&
                  strstr(lowgemm_last_error(), type);
    *(bool *)argument = worked;
    return NULL;
}

/* First in this file, while the tier and the thread count are still to be chosen. */
TEST(first_calls_and_errors_may_come_from_many_threads) {
    bool worked[CALLERS];
    on_threads(CALLERS, 0, first_use, worked, sizeof *worked);
    for (size_t i = 0; i < CALLERS; i++) assert_true(worked[i]);
}

/* Before any test has started OpenMP's threads. */
TEST(threads_start_only_in_one_call_and_up_to_its_limit) {
    Case c = threaded_case();
    size_t before = threads_in_process();
    Job job = job_of(&c, 17, 3);
    run_stages(&c, &job.x, &job.y, 8);
    threaded_case();
    assert_true(threads_in_process() <= before);
    before = threads_in_process();
    run_on_whole_team(&job);
    assert_in_range(threads_in_process(), before + 1, before + 2);
}

static void check_team_fits(const void *job_on_many_threads) {
    Job job = *(const Job *)job_on_many_threads;
    size_t before = threads_in_process();
    cpu_set_t allowed, one;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    run_job(&job);
    assert_int_equal(threads_in_process(), before);
    /* Having been pinned once is no lasting limit. */
    assert_int_equal(sched_setaffinity(0, sizeof allowed, &allowed), 0);
    run_job(&job);
    assert_done(&job);
    size_t cpus = lowgemm_allowed_cpus();
    assert_in_range(threads_in_process() - before, cpus > 1, cpus - 1);
}

TEST(no_more_threads_start_than_there_are_cpus) {
    if (THREAD_SANITIZED) skip_because("ThreadSanitizer cannot start threads after a fork");
    Case c = threaded_case();
    Job job = job_of(&c, 17, 1000);
    in_child(check_team_fits, &job);
}

TEST(a_plan_is_for_the_hosts_threads_however_many) {
    Case c = case_of(format_named("Q4_0"), 4096, 256, FILL_RANDOM);
    lowgemm_input x = input_of(&c, 512, NULL);
    assert_true(plan_of(&c, &x, 129).multiply_parts >= 129);
}

TEST(teams_of_any_size_give_the_same_bits) {
    static const size_t teams[] = {3, 8, 26, 65, 129}, rows[] = {1, 33, 600};
    Case c = case_of(format_named("Q4_0"), 1000, 512, FILL_RANDOM);
    for (size_t i = 0; i < COUNT(rows); i++) {
        Job job = job_of(&c, rows[i], 1);
        for (size_t j = 0; j < COUNT(teams); j++) {
            job.threads = teams[j];
            job.y = new_output(&c, rows[i]);
            run_on_whole_team(&job);
            assert_done(&job);
        }
    }
}

static void check_shared_weights(const Case *c) {
    Job jobs[CALLERS];
    for (size_t i = 0; i < CALLERS; i++) jobs[i] = job_of(c, i < 2 ? 1 + i : 17, 1 + i / 2);
    jobs[1].threads = 0;
    on_threads(CALLERS, 0, run_job, jobs, sizeof *jobs);
    for (size_t i = 0; i < CALLERS; i++) assert_done(&jobs[i]);
}

TIER_TEST(many_callers_share_one_matrix) {
    in_each_mode(threaded_case(), check_shared_weights);
}

/* A host's pool, which hands out the parts as its threads ask for them. */
typedef struct {
    Job job;
    void *scratch;
    size_t bytes, parts;
    atomic_size_t next_prepare, next_multiply, failures;
    pthread_barrier_t barrier;
} Pool;

static void *work_in_pool(void *argument) {
    Pool *p = argument;
    const lowgemm_weights *weights = p->job.c->weights;
    for (size_t part; (part = p->next_prepare++) < p->parts;)
        p->failures += lowgemm_prepare(weights, &p->job.x, p->scratch, p->bytes, part, p->parts);
    pthread_barrier_wait(&p->barrier);
    for (size_t part; (part = p->next_multiply++) < p->parts;)
        p->failures += lowgemm_multiply(weights, p->scratch, p->bytes, &p->job.y, part, p->parts);
    return NULL;
}

static void run_pool(const Case *c, size_t rows, unsigned threads, size_t stack) {
    Pool pool = {.job = job_of(c, rows, threads), .parts = 4 * threads - 3};
    pool.bytes = plan_of(c, &pool.job.x, threads).scratch_bytes;
    pool.scratch = buffer(pool.bytes);
    pthread_barrier_init(&pool.barrier, NULL, threads);
    on_threads(threads, stack, work_in_pool, &pool, 0);
    pthread_barrier_destroy(&pool.barrier);
    assert_int_equal(pool.failures, 0);
    assert_done(&pool.job);
}

static void check_pool(const Case *c) {
    run_pool(c, 17, CALLERS, 0);
}

TIER_TEST(the_stages_run_on_a_hosts_own_threads) {
    in_each_mode(threaded_case(), check_pool);
}

static void check_nested(const Case *c) {
    Job jobs[] = {job_of(c, 17, 2), job_of(c, 18, 0), job_of(c, 1, 1)};
#pragma omp parallel for num_threads(2)
    for (size_t i = 0; i < COUNT(jobs); i++) run_job(&jobs[i]);
    for (size_t i = 0; i < COUNT(jobs); i++) assert_done(&jobs[i]);
}

TEST(a_call_works_inside_the_callers_openmp_region) {
    for (int levels = 2; levels > 0; levels--) {
        omp_set_max_active_levels(levels);
        in_each_mode(threaded_case(), check_nested);
    }
}

/* Arm64's threads cannot have so little. */
static size_t small_stack(void) {
    return (size_t)PTHREAD_STACK_MIN > 64 * KIB ? (size_t)PTHREAD_STACK_MIN : 64 * KIB;
}

static void check_small_stack(const Case *c) {
    for (size_t rows = 1; rows <= 25; rows += 12) {
        Job job = job_of(c, rows, 1);
        on_threads(1, small_stack(), run_job, &job, 0);
        assert_done(&job);
        run_pool(c, rows, 1, small_stack());
    }
}

TIER_TEST(a_small_stack_is_enough) {
    if (SANITIZED) skip_because("sanitizers enlarge the frames");
    for_each_case(17, 256, FILL_RANDOM, check_small_stack);
    Case c = threaded_case();
    Job job = job_of(&c, 17, 8);
    on_threads(1, small_stack(), run_job, &job, 0);
    assert_done(&job);
}

static void multiply_in_child(const void *argument) {
    Job job = *(const Job *)argument;
    job.y = new_output(job.c, job.x.rows);
    run_job(&job);
    assert_done(&job);
}

static void multiply_and_fork_again(const void *job) {
    multiply_in_child(job);
    in_child(multiply_in_child, job);
}

TEST(a_forked_child_multiplies_on_threads) {
    if (THREAD_SANITIZED) skip_because("ThreadSanitizer cannot start threads after a fork");
    Case c = threaded_case();
    Job job = job_of(&c, 17, 2);
    multiply_and_fork_again(&job);
    in_child(multiply_and_fork_again, &job);
    multiply_in_child(&job);
}

/* ---- A slow worker ---- */

static struct {
    float *y;
    size_t count, written;
    atomic_flag caught;
} stall = {.caught = ATOMIC_FLAG_INIT};

/* The output starts out read-only. The first thread to write to it waits here for the others to do
 * three quarters of the product, or for half a minute if they never will. */
static void hold_first_writer(int number) {
    (void)number;
    mprotect(stall.y, stall.count * sizeof(float), PROT_READ | PROT_WRITE);
    if (atomic_flag_test_and_set(&stall.caught)) return;
    for (int waits = 0; waits < 3000 && stall.written < stall.count / 4 * 3; waits++) {
        usleep(10000);
        stall.written = 0;
        for (size_t i = 0; i < stall.count; i++)
            stall.written += !isnan(((volatile float *)stall.y)[i]);
    }
}

static void check_slow_worker(size_t rows, size_t n, size_t k) {
    Case c = case_of(format_named("Q4_0"), n, k, FILL_RANDOM);
    Job job = job_of(&c, rows, 2);
    stall.y = job.y.data;
    stall.count = rows * n;
    stall.written = 0;
    atomic_flag_clear(&stall.caught);
    struct sigaction usual;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = hold_first_writer}, &usual);
    assert_int_equal(mprotect(stall.y, stall.count * sizeof(float), PROT_READ), 0);
    run_on_whole_team(&job);
    sigaction(SIGSEGV, &usual, NULL);
    assert_done(&job);
    expect(stall.written >= stall.count / 4 * 3, "M=%zu: the other worker did only %zu of %zu",
           rows, stall.written, stall.count);
}

TEST(the_others_take_over_from_a_slow_worker) {
    if (THREAD_SANITIZED) skip_because("watches the output while it is written");
    check_slow_worker(1, 16384, 1024);
    check_slow_worker(16, 2048, 1024);
}
