// The largest buffer is blamed.
// passes: allocation
mg.kernel @"too_much_shared_memory"() {version = 1, arch = "sm_90a", grid = [1, 1, 1], cluster = [1, 1, 1], warps = 4, names = [], buffers = []} {
  %small = mg.smem {buffer = #mg.buffer<32768xu8>, name = "small"}
  %large = mg.smem {buffer = #mg.buffer<409600xi4>, name = "large"}  // ! needs 237,568 bytes
}
