# What a Nomad client needs for Berth's jobs. Its tasks inherit the client's PATH, which must have
# `berth`, and its BERTH_STATE, where they share images and blobs.

plugin "raw_exec" {
  config {
    enabled = true
  }
}

client {
  max_kill_timeout = "10m"
}
