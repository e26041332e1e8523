// Each release needs an acquire before it.
// passes: slots
mg.kernel @"release_without_a_slot"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %ring = mg.ring {buffers = [#mg.buffer<128xf32>], stages = 2, name = "ring"}
  %slot = mg.ring.acquire %ring {scoped = false}
  mg.ring.release %ring
  mg.ring.release %ring  // ! none is held here
}
