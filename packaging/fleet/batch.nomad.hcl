# Runs a script in many copies of a VM, each with its own INDEX. See docs/fleets.md.

variable "vm" {
  type        = string
  description = "The VM to copy, as oci://HOST/REPOSITORY:TAG"
}

variable "script" {
  type        = string
  description = "For the guest's sh"
}

variable "count" {
  type    = number
  default = 1
}

variable "memory" {
  type        = number
  description = "In MiB: the VM's memory and an eighth more, but at least 96 more"
  default     = 384
}

job "berth-batch" {
  type = "batch"

  group "vm" {
    count = var.count

    task "vm" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM"

      config {
        command = "berth"
        args = [
          "run", "--standalone", "--env", "INDEX=${NOMAD_ALLOC_INDEX}",
          var.vm, "--", "sh", "-c", var.script,
        ]
      }

      resources {
        memory = var.memory
      }
    }
  }
}
