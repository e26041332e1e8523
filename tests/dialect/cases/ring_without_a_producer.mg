// A consumer would wait for ever.
// passes: phases
mg.kernel @"ring_without_a_producer"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %ring = mg.ring {buffers = [#mg.buffer<128xf32>], stages = 2, name = "ring"}  // ! `ring`
  %slot = mg.ring.acquire %ring {scoped = false}
  mg.ring.release %ring
}
