"""Random graphs of the nodes that the plug-in joins or moves, and of some that get in its way."""

import ctypes

import numpy as np
from graphs import ggml, status_of

from kit.models.families import BLOCKS_TO_DRAW_FROM, some_blocks
from kit.peers import ggml as reference

WIDTH, EXPERTS, USED, CELLS = 256, 3, 2, 7
GLUS = ["swiglu", "geglu", "geglu_erf", "reglu", "geglu_quick"]
Callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_bool, ctypes.c_void_p)


def sources_of(node):
    """They follow a tensor's parameters and flags."""
    return [source for source in (ctypes.c_void_p * 10).from_address(node + 152) if source]


def name_of(node):
    return ctypes.string_at(ggml.op_desc(node)).decode()


class RandomGraph:
    """Each value is [rows, WIDTH]. The host's allocator places them, and reuses their memory."""

    def __init__(self, graph, seed, heights):
        self.graph, self.op, self.rng = graph, graph.op, np.random.default_rng(seed)
        self.rows = self.pick(heights)
        self.whole = graph.build()
        self.x = graph.tensor("float32", (self.rows, WIDTH))
        self.ids = graph.tensor("int32", (self.rows, USED))
        self.values, self.outputs, self.caches = [self.x], [], {}
        self.sequences = self.pick([n for n in (1, 2, 3) if self.rows % n == 0])
        self.tokens = self.rows // self.sequences
        makers = [self.product] * 4 + [self.gated, self.experts, self.overwrite] + [self.small] * 3
        makers += [self.convolution, self.recurrence]
        for _ in range(self.rng.integers(6, 18)):
            self.offer(self.pick(makers)())
        for value in self.values[1:]:
            ggml.build_forward_expand(self.whole, value)
        for tensor in self.x, self.ids:
            ggml.set_input(tensor)
        count = status_of(ggml.graph_n_nodes(self.whole))
        self.nodes = [ggml.graph_node(self.whole, i) for i in range(count)]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def value(self):
        return self.pick(self.values[-3:])

    def offer(self, value):
        self.values.append(value)
        if self.chance(0.6):
            ggml.build_forward_expand(self.whole, value)
        return self.may_be_output(value)

    def may_be_output(self, node):
        if self.chance(0.1):
            ggml.set_output(node)
            self.outputs.append(node)
        return node

    def floats(self, *shape):
        return self.graph.input(self.rng.standard_normal(shape, np.float32))

    def weights(self, *shape):
        if self.chance(0.25):
            values = self.rng.standard_normal(shape) / 16
            return self.graph.input(values.astype(self.pick([np.float32, np.float16])))
        name = self.pick(["Q4_0", "Q8_0"] + ["Q4_K"] * (shape[-1] == WIDTH))
        count = np.prod(shape) // reference.block(name)[0]
        blocks = some_blocks(name)[self.rng.integers(BLOCKS_TO_DRAW_FROM, size=count)]
        return self.graph.weights(name, shape, blocks)

    def half_of(self, value, half, rows, middle=1):
        size = 4 * status_of(ggml.nelements(value)) // rows // middle
        shape = (size // 8, middle, rows) if middle > 1 else (size // 8, rows, 1)
        return self.op("view_3d", value, *shape, size, size * shape[1], half * size // 2)

    # ---- The makers ----

    def product(self):
        if self.chance(0.2):
            strided = self.half_of(self.value(), self.pick([0, 1]), self.rows)
            return self.op("mul_mat", self.weights(WIDTH, WIDTH // 2), strided)
        if self.chance(0.1):
            matrix = self.op("scale", self.floats(WIDTH, WIDTH), 0.1)
            return self.op("mul_mat", matrix, self.value())
        y = self.may_be_output(self.op("mul_mat", self.weights(WIDTH, WIDTH), self.value()))
        return self.op("add", y, self.floats(WIDTH)) if self.chance(0.4) else y

    def small(self):
        x = self.value()
        return self.pick(
            [
                lambda: self.op("add", x, self.value()),
                lambda: self.op(self.pick(["tanh", "gelu"]), x),
                lambda: self.op("mul", self.op("rms_norm", x, 1e-5), self.floats(WIDTH)),
                lambda: self.op("mul", x, self.floats(self.rows, 1)),
                lambda: self.op("reshape_2d", x, WIDTH, self.rows),
                lambda: self.op("add", x, self.look_up()),
            ]
        )()

    def look_up(self):
        rows = self.rng.integers(16, size=self.rows, dtype=np.int32)
        return self.op("get_rows", self.weights(16, WIDTH), self.graph.input(rows))

    def overwrite(self):
        """Products of one tensor then differ, by whether they come before this or after."""
        x = self.value()
        part = self.half_of(x, 1, self.rows) if self.chance(0.5) else x
        ggml.build_forward_expand(self.whole, self.op("scale_inplace", part, -0.5))
        return self.op("mul_mat", self.weights(WIDTH, WIDTH), x)

    def glu(self, branch, middle):
        form, name = self.pick(["split", "split", "halves", "swapped", "views"]), self.pick(GLUS)
        if form == "split":
            gate, up = branch(WIDTH), branch(WIDTH)
            if middle == 1 and self.chance(0.2):
                self.values.append(gate)
        elif form == "views":
            both, first = branch(2 * WIDTH), int(self.chance(0.2))
            gate, up = (self.half_of(both, h, self.rows, middle) for h in (first, 1 - first))
        else:
            return self.op(name + "_swapped" * (form == "swapped"), branch(2 * WIDTH))
        if self.chance(0.3):
            return self.op("swiglu_oai", gate, up, 1.702, 0.5)
        return self.op(f"{name}_split", gate, up)

    def gated(self):
        x = self.value()

        def branch(n):
            y = self.may_be_output(self.op("mul_mat", self.weights(n, WIDTH), x))
            bias = self.floats(*self.pick([(n,), (n,), (self.rows, n), (n // 2,)]))
            return self.op("add", y, bias) if self.chance(0.4) else y

        return self.glu(branch, 1)

    def experts(self):
        x = self.op("reshape_3d", self.value(), WIDTH, 1, self.rows)

        def branch(n, x=x):
            y = self.op("mul_mat_id", self.weights(EXPERTS, n, WIDTH), x, self.ids)
            if self.chance(0.4):
                y = self.op("add_id", y, self.floats(EXPERTS, n), self.ids)
            return self.may_be_output(y)

        y = self.op("mul", branch(WIDTH, self.glu(branch, USED)), self.floats(self.rows, USED, 1))
        y = self.op("reshape_2d", y, USED * WIDTH, self.rows)
        return self.op("add", *(self.op("cont", self.half_of(y, h, self.rows)) for h in (0, 1)))

    def cache(self, size):
        """Its cells, those that the sequences start from, and a view of those that they end in."""
        data = self.rng.standard_normal((CELLS, size), np.float32)
        cache = self.graph.tensor("float32", data.shape)
        self.caches[self.graph.place(cache, self.graph.plain_type())] = data
        own = np.arange(1, 1 + self.sequences, dtype=np.int32)
        cells = self.pick([own, own[::-1].copy(), own * 0 + 1, own + 3])
        ends = self.op("view_2d", cache, size, self.sequences, 4 * size, 4 * size)
        return cache, self.graph.input(cells), ends

    def store(self, states, ends):
        if self.chance(0.9):
            ggml.build_forward_expand(self.whole, self.op("cpy", self.may_be_output(states), ends))

    def convolution(self):
        cache, cells, ends = self.cache(3 * WIDTH)
        state = self.op("reshape_3d", self.op("get_rows", cache, cells), 3, WIDTH, self.sequences)
        x = self.op("reshape_3d", self.value(), WIDTH, self.tokens, self.sequences)
        inputs, row = self.op("concat", state, self.op("transpose", x), 0), 4 * (self.tokens + 3)
        shape = 3, WIDTH, self.sequences, row, row * WIDTH
        self.store(self.op("view_3d", inputs, *shape, 4 * self.tokens), ends)
        y = self.may_be_output(self.op("ssm_conv", inputs, self.floats(WIDTH, 4)))
        for follower in ("add", self.floats(WIDTH)), ("silu",):
            y = self.op("reshape_2d", y, WIDTH, self.rows) if self.chance(0.3) else y
            y = self.op(follower[0], y, *follower[1:]) if self.chance(0.7) else y
        return self.op("reshape_2d", y, WIDTH, self.rows)

    def recurrence(self):
        heads, size, lead = WIDTH // 32, 32, (self.tokens, self.sequences)
        cache, cells, ends = self.cache(WIDTH * size)
        q, k, v = (self.op("reshape_4d", self.value(), size, heads, *lead) for _ in range(3))
        q, k = (self.op("l2_norm", each, 1e-3) for each in (q, k))
        gates = self.op("sigmoid", self.floats(*lead[::-1], heads, 1))
        if self.chance(0.5):
            rows = self.may_be_output(self.op("get_rows", cache, cells))
            if self.chance(0.5):
                ggml.build_forward_expand(self.whole, rows)
            if self.chance(0.2):
                ggml.build_forward_expand(self.whole, self.op("scale_inplace", cache, 0.5))
            state = self.op("reshape_4d", rows, size, size, heads, self.sequences)
            both = self.op("gated_delta_net", q, k, v, self.op("neg", gates), gates, state, 1)
        else:
            states = self.op("reshape_4d", cache, size, size, heads, CELLS)
            dt, rates = self.op("reshape_3d", gates, heads, *lead), -np.ones((heads, 1), np.float32)
            both = self.op("ssm_scan", states, v, dt, self.graph.input(rates), k, q, cells, 1)
        floats = self.sequences * WIDTH * size
        self.store(self.op("view_1d", both, floats, 4 * self.rows * WIDTH), ends)
        return self.op("view_2d", both, WIDTH, self.rows, 4 * WIDTH, 0)

    # ---- Running ----

    def readable_at_the_end(self):
        read = {source for node in self.nodes for source in sources_of(node)}
        return [*self.caches] + [
            node
            for node in self.nodes
            if node in self.outputs or (node not in read and not status_of(ggml.is_view(node)) & 1)
        ]

    def run(self, scheduler, seed, watched):
        """The bytes of all that can be read: at each watched node, and at the end."""
        rng, seen = np.random.default_rng(seed), {}
        x = rng.standard_normal((self.rows, WIDTH), np.float32)
        ids = rng.random((self.rows, EXPERTS)).argsort()[:, :USED].astype(np.int32).copy()
        for tensor, data in (self.x, x), (self.ids, ids), *self.caches.items():
            if ggml.get_data(tensor):
                ggml.backend_tensor_set(tensor, data, 0, data.nbytes)

        @Callback
        def watch(node, is_asking, _):
            if not is_asking:  # the host itself may hide the source of a MUL
                reads_sources = name_of(node) not in ("MUL", "VIEW", "RESHAPE")
                tensors = [node, *(sources_of(node) if reads_sources else [])]
                seen[node] = [self.graph.read(t).tobytes() for t in tensors if t in self.nodes]
            return not is_asking or node in watched

        ggml.backend_sched_set_eval_callback(scheduler, watch if watched else None, None)
        assert status_of(ggml.backend_sched_graph_compute(scheduler, self.whole)) == 0
        return seen | {"end": [self.graph.read(t).tobytes() for t in self.readable_at_the_end()]}
