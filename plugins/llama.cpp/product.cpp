// MUL_MAT and MUL_MAT_ID on the host's threads and work buffer. In both, each output row is one
// input row times one matrix. So the rows are sorted by matrix, and each matrix's rows go through
// lowgemm's stages as one product, whatever their strides.
#include "adapter.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <new>

namespace {

// The rows that one matrix multiplies.
struct Group {
    const lowgemm_weights *weights;
    lowgemm_input x;
    lowgemm_output y;
    lowgemm_stages stages;
    void *scratch;
};

// Thread 0 writes this at the start of the work buffer, and all that it points to after it.
struct Schedule {
    Group *groups;
    size_t group_count;
    bool prepare_together;
    std::atomic<size_t> next_prepare_part, next_multiply_part;
};

// Hands out the work buffer in pieces that share no cache line.
class Arena {
  public:
    explicit Arena(const ggml_compute_params &params) : next(params.wdata), left(params.wsize) {}

    template <class T> T *take(size_t count) {
        const size_t bytes = count * sizeof(T);
        T *piece = static_cast<T *>(std::align(CACHE_LINE, bytes, next, left));
        GGML_ASSERT(piece && "the work buffer is smaller than planned");
        next = piece + count;
        left -= bytes;
        return piece;
    }

    template <class T> static size_t bytes_for(size_t count) {
        return count * sizeof(T) + CACHE_LINE;
    }

  private:
    void *next;
    size_t left;
};

lowgemm_input describe_input(const ggml_tensor *op, size_t rows) {
    const ggml_type type = op->src[1]->type;
    lowgemm_input x = {};
    x.struct_size = sizeof x;
    x.rows = rows;
    x.type = type == GGML_TYPE_F16    ? LOWGEMM_F16
             : type == GGML_TYPE_BF16 ? LOWGEMM_BF16
                                      : LOWGEMM_F32;
    return x;
}

lowgemm_stages plan(const ggml_tensor *op, const Matrices &matrices, size_t rows, int threads) {
    const lowgemm_input x = describe_input(op, rows);
    lowgemm_stages stages = {};
    stages.struct_size = sizeof stages;
    expect(lowgemm_plan(matrices.front().get(), &x, threads, &stages));
    return stages;
}

// Calls visit(matrix, input row, output row). A matrix of -1 marks an expert slot that is unused.
template <class Visit> void for_each_row(const ggml_tensor *op, Visit visit) {
    const ggml_tensor *w = op->src[0], *x = op->src[1];
    for (int64_t i3 = 0; i3 < op->ne[3]; i3++) {
        for (int64_t i2 = 0; i2 < op->ne[2]; i2++) {
            for (int64_t i1 = 0; i1 < op->ne[1]; i1++) {
                const int64_t matrix =
                    op->op == GGML_OP_MUL_MAT_ID
                        ? *reinterpret_cast<const int32_t *>(address(op->src[2], i1, i2, 0, 0))
                        : i2 * w->ne[2] / x->ne[2] + i3 * w->ne[3] / x->ne[3] * w->ne[2];
                visit(matrix, address(x, 0, i1 % x->ne[1], i2, i3), address(op, 0, i1, i2, i3));
            }
        }
    }
}

void fill_schedule(Schedule &schedule, Arena &arena, const ggml_tensor *op,
                   const Matrices &matrices, int threads) {
    const size_t rows = ggml_nrows(op);
    auto *inputs = arena.take<const void *>(rows);
    auto *outputs = arena.take<void *>(rows);
    auto *places = arena.take<size_t>(matrices.size()); // counts of rows at first
    schedule.groups = arena.take<Group>(std::min(rows, matrices.size()));

    std::fill_n(places, matrices.size(), 0);
    for_each_row(op, [&](int64_t matrix, const void *, void *output) {
        if (static_cast<size_t>(matrix) < matrices.size()) {
            places[matrix]++;
            return;
        }
        if (matrix >= 0) GGML_LOG_ERROR("lowgemm: %s has no such expert\n", op->src[0]->name);
        std::fill_n(static_cast<float *>(output), op->ne[0], matrix < 0 ? 0 : NAN);
    });

    for (size_t matrix = 0, first = 0; matrix < matrices.size(); matrix++) {
        const size_t count = places[matrix];
        if (count == 0) continue;
        Group &group = schedule.groups[schedule.group_count++];
        group = {matrices[matrix].get(),
                 describe_input(op, count),
                 {},
                 plan(op, matrices, count, threads),
                 {}};
        group.x.row_list = inputs + first;
        group.y.struct_size = sizeof group.y;
        group.y.row_list = outputs + first;
        group.scratch = arena.take<char>(group.stages.scratch_bytes);
        places[matrix] = first;
        first += count;
    }

    for_each_row(op, [&](int64_t matrix, const void *input, void *output) {
        if (static_cast<size_t>(matrix) >= matrices.size()) return;
        inputs[places[matrix]] = input;
        outputs[places[matrix]++] = output;
    });
    schedule.prepare_together = plan(op, matrices, rows, threads).prepare_parts > 1;
}

// Claims one stage's parts, numbered through all the groups, until none is left.
template <class Run>
void run_stage(const Schedule &schedule, std::atomic<size_t> &next, size_t lowgemm_stages::*parts,
               Run run) {
    size_t part = next.fetch_add(1, std::memory_order_relaxed);
    for (size_t i = 0, first = 0; i < schedule.group_count; i++) {
        const Group &group = schedule.groups[i];
        const size_t count = group.stages.*parts;
        for (; part < first + count; part = next.fetch_add(1, std::memory_order_relaxed))
            expect(run(group, part - first, count));
        first += count;
    }
}

void prepare(Schedule &schedule) {
    run_stage(schedule, schedule.next_prepare_part, &lowgemm_stages::prepare_parts,
              [](const Group &group, size_t part, size_t parts) {
                  return lowgemm_prepare(group.weights, &group.x, group.scratch,
                                         group.stages.scratch_bytes, part, parts);
              });
}

void multiply(Schedule &schedule) {
    run_stage(schedule, schedule.next_multiply_part, &lowgemm_stages::multiply_parts,
              [](const Group &group, size_t part, size_t parts) {
                  return lowgemm_multiply(group.weights, group.scratch, group.stages.scratch_bytes,
                                          &group.y, part, parts);
              });
}

// With --numa, each thread keeps to the rows that it packed, which lie on its node.
void multiply_own_share(const Schedule &schedule, int thread, int threads) {
    for (const Group *group = schedule.groups; group < schedule.groups + schedule.group_count;
         group++)
        expect(lowgemm_multiply(group->weights, group->scratch, group->stages.scratch_bytes,
                                &group->y, thread, threads));
}

} // namespace

bool is_product_we_run(const ggml_tensor *op) {
    if (op->op != GGML_OP_MUL_MAT && op->op != GGML_OP_MUL_MAT_ID) return false;
    const ggml_tensor *x = op->src[1];
    const bool floats =
        x->type == GGML_TYPE_F32 || x->type == GGML_TYPE_F16 || x->type == GGML_TYPE_BF16;
    return floats && x->nb[0] == ggml_type_size(x->type) &&
           (!x->buffer || ggml_backend_buffer_is_host(x->buffer)) && op->type == GGML_TYPE_F32;
}

size_t product_work_bytes(const ggml_tensor *op, const Matrices &matrices, int threads) {
    const size_t rows = ggml_nrows(op), groups = std::min(rows, matrices.size());
    // The routing is not known yet. Each further group adds at most one row's scratch.
    return Arena::bytes_for<Schedule>(1) + 2 * Arena::bytes_for<void *>(rows) +
           Arena::bytes_for<size_t>(matrices.size()) + Arena::bytes_for<Group>(groups) +
           plan(op, matrices, rows, threads).scratch_bytes +
           groups * Arena::bytes_for<char>(plan(op, matrices, 1, threads).scratch_bytes);
}

void compute_product(const ggml_compute_params &params, const ggml_tensor *op,
                     const Matrices &matrices) {
    Arena arena(params);
    Schedule *schedule = arena.take<Schedule>(1);
    if (params.ith == 0) {
        fill_schedule(*new (schedule) Schedule(), arena, op, matrices, params.nth);
        // A few rows take less time to prepare than a second barrier would.
        if (!schedule->prepare_together) prepare(*schedule);
    }
    host().barrier(params.threadpool);
    if (schedule->prepare_together) {
        prepare(*schedule);
        host().barrier(params.threadpool);
    }
    if (host().is_numa())
        multiply_own_share(*schedule, params.ith, params.nth);
    else
        multiply(*schedule);
}
