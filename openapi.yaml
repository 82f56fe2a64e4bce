# Client generators read this file too, so it keeps to what they get right:
# - A generated client sends every `default`. So a field has one only if sending it always means the
#   same as leaving it out. Other defaults end the description, as "Default: X."
# - Schemas are combined with `allOf`. Generators drop `properties` that stand beside a `$ref`.
# - Every body has a type with a schema, every enum has a type, and byte counts are `int64`.
openapi: 3.1.0
info:
  title: Berth
  version: "1"
  summary: Runs x86-64 virtual machines.
  description: |
    A call returns when its work is done. One that fails has changed nothing, and answers with an
    RFC 9457 problem document. Unknown fields and query parameters are refused, and a switch in the
    query is on if it has no value. Replies may gain fields within this version, so clients should
    ignore those they do not know.
  license: {name: MIT, identifier: MIT}
servers:
  - url: http://localhost
    description: Over the Unix socket berth.sock in the state folder.
  - url: https://{host}:{port}
    description: Where the service's `listen` setting says. Every call there needs a token.
    variables: {host: {default: localhost}, port: {default: "7443"}}
security: [{}, {token: []}]

paths:
  /v1/host:
    get:
      operationId: getHost
      summary: The service, the host's CPU, and which engines work
      responses:
        "200":
          description: The host.
          content: {application/json: {schema: {$ref: "#/components/schemas/Host"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/host/save:
    post:
      operationId: saveHost
      summary: Save every live VM, as when the host shuts down
      description: Those that were running continue when the service next starts. For admins.
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Problem"}

  /v1/host/selftest:
    post:
      operationId: testHost
      summary: Run test guests on each engine that the host has, and time them
      description: Takes some seconds, and renews the verdict that `auto` goes by. For admins.
      responses:
        "200":
          description: The results, whether the guests passed or not.
          content: {application/json: {schema: {$ref: "#/components/schemas/Selftest"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/host/bundle:
    post:
      operationId: bundleHost
      summary: Run the self-test, and gather all that a report of a fault needs
      description: It holds no secrets and nothing of any guest's. For admins.
      responses:
        "200":
          description: The bundle, whether the self-test passed or not.
          content: {application/json: {schema: {$ref: "#/components/schemas/Bundle"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/host/space:
    get:
      operationId: getSpace
      summary: What takes room in the state folder
      responses:
        "200":
          description: The room that is used, and by what.
          content: {application/json: {schema: {$ref: "#/components/schemas/Space"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/host/prune:
    post:
      operationId: prune
      summary: Delete cached boots and unfinished downloads
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                images:
                  description: Also the images from a recipe, URL or registry that no VM has.
                  type: [boolean, "null"]
                  default: false
                volumes:
                  description: Also the volumes that no VM has, with their files.
                  type: [boolean, "null"]
                  default: false
      responses:
        "200":
          description: What was deleted.
          content: {application/json: {schema: {$ref: "#/components/schemas/Pruning"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/events:
    get:
      operationId: followEvents
      summary: Changes, as they happen
      description: Server-sent events without end. Each one's data is an Event.
      parameters:
        - name: Last-Event-ID
          in: header
          description: Go on after this event, rather than from now.
          schema: {type: string}
      responses:
        "200":
          description: The events.
          content: {text/event-stream: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Problem"}

  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics for Prometheus
      responses:
        "200":
          description: The metrics.
          content: {"text/plain; version=0.0.4; charset=utf-8": {schema: {type: string}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/tokens:
    get:
      operationId: listTokens
      summary: The tokens, without their secrets; for admins
      responses:
        "200":
          description: The tokens.
          content:
            application/json:
              schema:
                type: object
                required: [tokens]
                properties:
                  tokens: {type: array, items: {$ref: "#/components/schemas/Token"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: createToken
      summary: Make a token; for admins
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {$ref: "#/components/schemas/Name"}
                role:
                  description: "Default: operator."
                  oneOf: [{$ref: "#/components/schemas/Role"}, {type: "null"}]
                ttl: {$ref: "#/components/schemas/Duration"}
                folders:
                  description: An operator may share these folders, and those in them.
                  type: [array, "null"]
                  maxItems: 16
                  items: {$ref: "#/components/schemas/Path"}
                ports:
                  description: An operator may publish on these ports of the host, such as 8000-8099.
                  type: [string, "null"]
                  minLength: 1
                  maxLength: 11
      responses:
        "201":
          description: The token, with its secret, which cannot be had again.
          content: {application/json: {schema: {$ref: "#/components/schemas/Token"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/tokens/{name}:
    parameters: [{$ref: "#/components/parameters/Name"}]
    delete:
      operationId: revokeToken
      summary: Revoke a token and close its connections; for admins
      responses:
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Problem"}

  /v1/openapi.yaml:
    get:
      operationId: getSpecification
      summary: This file
      responses:
        "200":
          description: This file, as YAML unless `Accept` names only the other type.
          content:
            application/octet-stream: {schema: {type: string, format: binary}}
            application/yaml: {}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms:
    get:
      operationId: listVms
      summary: Every VM, by name
      parameters:
        - name: label
          in: query
          description: Only those with all of these labels. Each is KEY=VALUE, or KEY for any value.
          schema: {type: array, maxItems: 16, items: {type: string, minLength: 1, maxLength: 512}}
        - name: state
          in: query
          description: Only those in one of these states.
          schema:
            type: array
            maxItems: 16
            items: {$ref: "#/components/schemas/State"}
      responses:
        "200":
          description: The VMs.
          content:
            application/json:
              schema:
                type: object
                required: [vms]
                properties:
                  vms: {type: array, items: {$ref: "#/components/schemas/Vm"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: createVm
      summary: Define a VM, stopped
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/VmRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Vm"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: getVm
      summary: A VM's state and settings
      responses: &vm
        "200": {$ref: "#/components/responses/Vm"}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      operationId: changeVm
      summary: Change settings
      description: |
        A JSON merge patch: a setting that is left out stays, null resets one, and an array is
        replaced whole. The VM must be stopped, unless only LiveSettings change.
        A saved VM takes a change of `engine` alone.
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/Settings"}}}
      responses: *vm
    delete:
      operationId: removeVm
      summary: Remove a VM with its overlays, logs, saved state and snapshots
      description: >-
        Without `force`, it refuses a VM that is running, paused, saved or broken, and one whose
        writes cannot be merged into the files of its `disks`.
      parameters:
        - name: force
          in: query
          description: |
            Kill it first, and drop a saved guest and writes that cannot be merged. If only room is
            lacking for the merge, the call fails and the VM stays `removing` until there is some.
          allowEmptyValue: true
          schema: {type: boolean, default: false}
        - name: report
          in: query
          description: Answer 200 with what was dropped, rather than 204.
          allowEmptyValue: true
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {$ref: "#/components/schemas/Removal"}}}
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/start:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: startVm
      summary: Boot a stopped VM, or continue a saved one
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                warm:
                  description: |
                    A VM that has never run, and has an image but no disks or user data, continues
                    from a cached snapshot of that image and machine. If there is none it boots,
                    and the call returns once its agent has answered and one has been cached.
                  type: boolean
                  default: false
                timeout:
                  $ref: "#/components/schemas/Duration"
                  description: How long to wait for that agent.
      responses: *vm

  /v1/vms/{name}/stop:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: stopVm
      summary: Press the power button every two seconds until the guest is off
      description: A guest that does not obey in time is left running, and the code is timed_out.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                timeout: {$ref: "#/components/schemas/Duration", description: "Default: 60s."}
      responses: *vm

  /v1/vms/{name}/kill:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: killVm
      summary: Make a VM stopped, from any state
      description: Like cutting the power. A saved state is dropped.
      responses: *vm

  /v1/vms/{name}/pause:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: pauseVm
      summary: Freeze a running VM in memory
      responses: *vm

  /v1/vms/{name}/resume:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: resumeVm
      summary: Let a paused VM run on
      responses: *vm

  /v1/vms/{name}/save:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: saveVm
      summary: Write a running or paused VM's state to disk and end its worker
      responses: *vm

  /v1/vms/{name}/restore:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: restoreVm
      summary: Continue a saved VM
      description: A state that cannot be loaded is kept.
      responses: *vm

  /v1/vms/{name}/rename:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: renameVm
      summary: Give a stopped or saved VM another name
      description: It keeps its id, disks, saved state and snapshots.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {$ref: "#/components/schemas/Name"}
      responses: *vm

  /v1/vms/{name}/wait:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: waitForVm
      summary: Answer once something has happened
      description: If it no longer can, or time runs out, the problem quotes the console.
      parameters:
        - name: for
          in: query
          description: >-
            Ready is when the guest can run commands, and is what a call without `for`, `log`
            or `screen` waits for. A saved VM counts as stopped. Reboot is when the guest is ready after
            a reboot; one since its latest command counts.
          schema: {type: string, enum: [ready, stopped, reboot]}
        - name: log
          in: query
          description: Wait instead until the serial log contains this text.
          schema: {type: string, minLength: 1, maxLength: 1024}
        - name: screen
          in: query
          description: Wait instead until the screen is in a text mode, and shows this text.
          schema: {type: string, minLength: 1, maxLength: 1024}
        - name: timeout
          in: query
          description: Without it there is no limit.
          schema: {$ref: "#/components/schemas/DurationText"}
      responses: *vm

  /v1/vms/{name}/logs:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: getLog
      summary: The serial log since the VM was last booted by start
      parameters:
        - name: follow
          in: query
          description: Go on until the VM is stopped or saved.
          allowEmptyValue: true
          schema: {type: boolean, default: false}
        - name: previous
          in: query
          description: The log that the latest start replaced.
          allowEmptyValue: true
          schema: {type: boolean, default: false}
        - name: tail
          in: query
          description: Start this many lines before its end.
          schema: {type: integer, minimum: 0, maximum: 2147483647}
      responses:
        "200":
          description: The guest's bytes, in no particular encoding.
          content: {text/plain: {schema: {type: string}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/console:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: attachConsole
      summary: Turn the connection into the VM's serial port
      parameters:
        - {name: Upgrade, in: header, required: true, schema: {type: string, enum: [berth-console]}}
      responses:
        "101": {description: "Raw bytes follow in both directions, until the VM stops."}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: typeOnConsole
      summary: Send bytes to the serial port
      requestBody:
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses: &done
        "204": {description: Done.}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/keys:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: typeKeys
      summary: Type on a running VM's keyboard, and wait until the guest has read it all
      description: >-
        Fails with `no_keyboard` if the VM has none, and with `timed_out`, dropping the rest, if
        the guest reads nothing for 30 seconds.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [text]
              properties:
                text:
                  description: ASCII, with other keys in angle brackets, as in `<ctrl-alt-del>`.
                  type: string
                  maxLength: 16384
                literal:
                  description: Angle brackets are ordinary characters.
                  type: boolean
                  default: false
      responses: *done

  /v1/vms/{name}/screenshot:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: getScreenshot
      summary: The screen of a running or paused VM that boots through firmware or has a GPU
      description: Fails with `no_screen` until the firmware or the guest has set one up.
      parameters:
        - name: text
          in: query
          description: The rows of a VGA that is in a text mode, in UTF-8.
          allowEmptyValue: true
          schema: {type: boolean, default: false}
      responses:
        "200":
          description: A PNG file, or text. It has the second type if `Accept` names only that.
          content:
            image/png: {schema: {type: string, format: binary}}
            application/octet-stream: {schema: {type: string, format: binary}}
            text/plain: {schema: {type: string}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/stats:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: getStats
      summary: A running or paused VM's counters, since its start or restore
      responses:
        "200":
          description: Which counters there are depends on the engine.
          content:
            application/json:
              schema:
                type: object
                required: [counters]
                properties:
                  saving:
                    description: While its memory is being written, how far that is, in bytes.
                    type: object
                    properties: {done: {type: integer, format: int64}, total: {type: integer, format: int64}}
                  counters: {type: object, additionalProperties: {type: integer, format: int64}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/exec:
    parameters:
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/AgentWait"
    get:
      operationId: openExecStream
      summary: Turn the connection into a stream to the guest's agent, for one command
      parameters:
        - {name: Upgrade, in: header, required: true, schema: {type: string, enum: [berth-exec]}}
      responses:
        "101": {description: "Frames follow in both directions, as docs/internals/agent-protocol.md describes."}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: exec
      summary: Run a command in the guest, and answer when it has ended
      description: Hanging up kills the command. One that cannot start has the code exec_failed.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Command"}}}
      responses:
        "200":
          description: How it ended, and what it wrote.
          content: {application/json: {schema: {$ref: "#/components/schemas/Outcome"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/flush:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: flushVm
      summary: Have the guest write out its caches; it needs no shell of its own for that
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                final:
                  description: >-
                    For a VM that is about to be removed. Only its shares, volumes and `disks` are
                    flushed, and the file systems on those disks are left read-only and clean.
                  type: boolean
                  default: false
      responses: *done

  /v1/vms/{name}/copy:
    parameters:
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/AgentWait"
    get:
      operationId: openCopyStream
      summary: Turn the connection into a stream to the guest's agent, to copy one file or tree
      parameters:
        - {name: Upgrade, in: header, required: true, schema: {type: string, enum: [berth-exec]}}
      responses:
        "101": {description: "Frames with records follow in both directions, as docs/internals/agent-protocol.md describes."}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/files:
    parameters:
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/AgentWait"
      - name: path
        in: query
        required: true
        description: In the guest. Links are followed, and `~` and `~USER` are homes.
        schema: {type: string, minLength: 1, maxLength: 4096}
    get:
      operationId: getFile
      summary: Read one of the guest's files
      description: A missing file is a 404 with the code file_not_found. A later failure cuts the reply short.
      responses:
        "200":
          description: Its bytes.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Problem"}
    put:
      operationId: putFile
      summary: Create or overwrite one of the guest's files
      description: An old file keeps its owner and mode, and stays as it is unless the whole body arrives.
      requestBody:
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses: *done

  /v1/vms/{name}/jobs:
    parameters:
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/AgentWait"
    get:
      operationId: listJobs
      summary: The jobs in a running guest, oldest first
      responses:
        "200":
          description: The jobs.
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: startJob
      summary: Start a command that outlives the call
      description: >-
        The guest keeps the job and its output in its memory, so they are saved, restored and forked
        with it, and end with a reboot. A command that cannot start has the code exec_failed.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/JobRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/jobs/{job}:
    parameters: &job_parameters
      - $ref: "#/components/parameters/Name"
      - $ref: "#/components/parameters/JobId"
      - $ref: "#/components/parameters/AgentWait"
    get:
      operationId: getJob
      summary: One job
      responses: &job
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/jobs/{job}/logs:
    parameters: *job_parameters
    get:
      operationId: getJobLog
      summary: A job's output, as far as it is kept
      parameters:
        - name: follow
          in: query
          description: Go on until the job has ended.
          allowEmptyValue: true
          schema: {type: boolean, default: false}
        - name: stream
          in: query
          description: A job with a terminal has only stdout.
          schema: {type: string, enum: [both, stdout, stderr], default: both}
      responses:
        "200":
          description: Its bytes. A failure on the way cuts the reply short.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/jobs/{job}/wait:
    parameters: *job_parameters
    get:
      operationId: waitForJob
      summary: Answer once a job has ended
      parameters:
        - name: timeout
          in: query
          description: Without it there is no limit. The job runs on after it.
          schema: {$ref: "#/components/schemas/DurationText"}
      responses: *job

  /v1/vms/{name}/jobs/{job}/kill:
    parameters: *job_parameters
    post:
      operationId: killJob
      summary: Send a job a signal
      description: With signal 9, the call returns once the job has ended.
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                signal: {type: integer, minimum: 1, maximum: 64, default: 9, description: Linux's number.}
      responses: *job

  /v1/vms/{name}/snapshots:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: listSnapshots
      summary: A VM's snapshots, oldest first, so each comes after its parent
      responses:
        "200":
          description: The snapshots.
          content:
            application/json:
              schema:
                type: object
                required: [snapshots]
                properties:
                  snapshots: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: takeSnapshot
      summary: Keep a VM's disks and machine settings, and its memory unless it is stopped
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {$ref: "#/components/schemas/Name"}
                live:
                  description: Copy memory while the guest runs, and pause it only briefly.
                  type: boolean
                  default: false
      responses:
        "201": {$ref: "#/components/responses/Snapshot"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/snapshots/{snap}:
    parameters: [{$ref: "#/components/parameters/Name"}, {$ref: "#/components/parameters/Snap"}]
    get:
      operationId: getSnapshot
      summary: One snapshot
      responses:
        "200": {$ref: "#/components/responses/Snapshot"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: removeSnapshot
      summary: Remove a snapshot and merge its layers; its children and forks stay whole
      responses: *done

  /v1/vms/{name}/snapshots/{snap}/restore:
    parameters: [{$ref: "#/components/parameters/Name"}, {$ref: "#/components/parameters/Snap"}]
    post:
      operationId: restoreSnapshot
      summary: Drop the VM's current state and go back to a snapshot
      description: |
        The VM then runs if the snapshot has memory, and is stopped otherwise. If it cannot start,
        as when one of its ports is taken, the call fails and leaves it saved at the snapshot.
      responses: *vm

  /v1/vms/{name}/fork:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: forkVm
      summary: Start a new VM from this one's current state, or from one of its snapshots
      description: |
        The reply describes the new VM, which is running. It has this one's settings, with host
        ports of its own. The request may change its LiveSettings.
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ForkRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Vm"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/forks:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: forkVmMany
      summary: Start several forks at once, all from the same instant
      description: |
        Each is as `forkVm` makes it. If one of them cannot be made or started, the call fails with
        that one's problem and removes the others.
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ForkManyRequest"}}}
      responses:
        "201":
          description: The new VMs, in the order of `names`.
          content:
            application/json:
              schema:
                type: object
                required: [vms]
                properties:
                  vms: {type: array, items: {$ref: "#/components/schemas/Vm"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/clone:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: cloneVm
      summary: Make a fork without starting it
      description: The new VM is saved if what it is made from has memory, and is stopped otherwise.
      parameters: [{$ref: "#/components/parameters/IdempotencyKey"}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/CloneRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Vm"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/verify:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: verifyVm
      summary: Read every file that the VM and its snapshots need
      responses:
        "200":
          description: What was found. The VM is intact if `damage` is empty.
          content: {application/json: {schema: {$ref: "#/components/schemas/Verdict"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/export:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: exportVm
      summary: The VM with its snapshots and every file under them, as one archive
      description: A running VM goes on running, and is in the archive as a saved one.
      parameters:
        - name: format
          in: query
          description: An `ova` has the disks and settings of a stopped VM, for other programs.
          schema: {type: string, enum: [archive, ova], default: archive}
      responses:
        "200":
          description: The archive. A failure on the way cuts the reply short.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/import:
    post:
      operationId: importVm
      summary: Make a stopped or saved VM of an archive
      description: |
        Shares, volumes, join, allow_host, autostart and ttl are dropped. Published ports are kept, on
        127.0.0.1, if an admin calls.

        The body may also be an OVA, a Vagrant box, or a tar or zip archive of a VirtualBox VM's folder.
      parameters:
        - name: name
          in: query
          description: In place of the name in the archive.
          schema: {$ref: "#/components/schemas/Name"}
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary}}}
      responses:
        "201": {$ref: "#/components/responses/Vm"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/appliances:
    post:
      operationId: importAppliance
      summary: Make a stopped VM of an OVA, an OVF, a .vbox file or a Vagrant box
      description: The disks are copied. The reply's `warnings` list what has no counterpart in Berth.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ApplianceRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Vm"}
        "2XX": {$ref: "#/components/responses/Progress"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/images:
    get:
      operationId: listImages
      summary: Every stored image, by name
      responses:
        "200":
          description: The images.
          content:
            application/json:
              schema:
                type: object
                required: [images]
                properties:
                  images: {type: array, items: {$ref: "#/components/schemas/Image"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: createImage
      summary: Store an image from exactly one source
      description: |
        An image of the same name is replaced only if it came from the same recipe, URL or
        reference. If `Accept` names `application/x-ndjson`, and not `application/json` before it,
        the reply reports progress as it happens.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ImageRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Image"}
        # Its status is 200. As a range, it leaves Image as the result of a generated call.
        "2XX":
          description: Lines of progress, then one with the result or the error.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/ImageLine"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/images/{name}:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: getImage
      summary: One image
      responses:
        "200": {$ref: "#/components/responses/Image"}
        default: {$ref: "#/components/responses/Problem"}
    put:
      operationId: uploadImage
      summary: Make an image of the disk file, container archive or exported image in the body
      parameters:
        - name: format
          in: query
          description: Detected if it is not given.
          schema: {$ref: "#/components/schemas/Format"}
      requestBody:
        required: true
        content: {application/octet-stream: {schema: {type: string, format: binary, minLength: 1}}}
      responses:
        "201": {$ref: "#/components/responses/Image"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: removeImage
      summary: Remove an image; VMs made from it keep working
      responses: *done

  /v1/images/{name}/export:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: exportImage
      summary: An image as one file
      parameters:
        - name: format
          in: query
          description: An archive has all of the image. The others have its disk alone.
          schema: {type: string, enum: [archive, raw, qcow2], default: archive}
      responses:
        "200":
          description: The file. A failure on the way cuts the reply short.
          content: {application/octet-stream: {schema: {type: string, format: binary}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/vms/{name}/push:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: pushVm
      summary: Send the VM and its snapshots to a registry
      description: >-
        Only the blobs that the registry lacks are sent. A running VM runs on, and is there as a saved
        one. This call and the next three that move data report progress as `POST /v1/images` does.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/VmPushRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Pushed"}
        "2XX": {$ref: "#/components/responses/Progress"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/images/{name}/push:
    parameters: [{$ref: "#/components/parameters/Name"}]
    post:
      operationId: pushImage
      summary: Send an image to a registry
      description: >-
        `POST /v1/images` with that `reference` fetches it again.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/PushRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Pushed"}
        "2XX": {$ref: "#/components/responses/Progress"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/registry/pull:
    post:
      operationId: pullVm
      summary: Make a VM of one in a registry
      description: >-
        It is saved or stopped, as after an import. The request may change its LiveSettings and its
        engine. One that needs another CPU or GPU is refused before the download.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/PullRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Vm"}
        "2XX": {$ref: "#/components/responses/Progress"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/registry/retract:
    post:
      operationId: retract
      summary: Point a tag at nothing
      description: >-
        Berth then treats the tag as missing. Many registries let no client delete one.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/PushRequest"}}}
      responses:
        "201": {$ref: "#/components/responses/Pushed"}
        "2XX": {$ref: "#/components/responses/Progress"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/registry/inspect:
    post:
      operationId: inspectReference
      summary: Tell whether a reference is a VM or an image
      description: >-
        If nothing is there, the code is `unknown_image`.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/InspectRequest"}}}
      responses:
        "200": {$ref: "#/components/responses/Inspected"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/networks:
    get:
      operationId: listNetworks
      summary: The named networks
      responses:
        "200":
          description: The networks.
          content:
            application/json:
              schema:
                type: object
                required: [networks]
                properties:
                  networks: {type: array, items: {$ref: "#/components/schemas/NamedNetwork"}}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: createNetwork
      summary: Make a network for VMs to join
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties:
                name: {$ref: "#/components/schemas/Name"}
                subnet:
                  description: "A private /24. Default: the first free one from 10.201.0.0/24 on."
                  type: [string, "null"]
                  maxLength: 64
      responses:
        "201":
          description: The network.
          content: {application/json: {schema: {$ref: "#/components/schemas/NamedNetwork"}}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/networks/{name}:
    parameters: [{$ref: "#/components/parameters/Name"}]
    get:
      operationId: getNetwork
      summary: A network with its members
      responses:
        "200":
          description: The network.
          content: {application/json: {schema: {$ref: "#/components/schemas/NamedNetwork"}}}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: removeNetwork
      summary: Remove a network that no VM has joined
      responses: *done

  /v1/volumes:
    get:
      operationId: listVolumes
      summary: The volumes; one is made when a VM's settings first name it
      responses:
        "200":
          description: The volumes.
          content:
            application/json:
              schema:
                type: object
                required: [volumes]
                properties:
                  volumes: {type: array, items: {$ref: "#/components/schemas/Volume"}}
        default: {$ref: "#/components/responses/Problem"}

  /v1/volumes/{name}:
    parameters: [{$ref: "#/components/parameters/Name"}]
    delete:
      operationId: removeVolume
      summary: Delete a volume that no VM has, with its files
      responses: *done

components:
  securitySchemes:
    token:
      type: http
      scheme: bearer
      description: |
        A read-only token looks. An operator also changes VMs and images and reaches into guests.
        Only an admin manages tokens, and names host paths, ports or URLs, except for the folders
        and ports that an operator's token was granted.
  parameters:
    IdempotencyKey:
      name: Idempotency-Key
      in: header
      description: The same call with the same key answers with the VM that it made the first time.
      schema: {type: string}
    Name: {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    Snap: {name: snap, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    JobId: {name: job, in: path, required: true, schema: {$ref: "#/components/schemas/JobId"}}
    AgentWait:
      name: wait
      in: query
      description: "How long to wait for the agent of a guest that is still booting. Default: 120s."
      schema: {$ref: "#/components/schemas/DurationText"}

  responses:
    Vm:
      description: The VM as it is after the call.
      content: {application/json: {schema: {$ref: "#/components/schemas/Vm"}}}
    Snapshot:
      description: The snapshot.
      content: {application/json: {schema: {$ref: "#/components/schemas/Snapshot"}}}
    Image:
      description: The image.
      content: {application/json: {schema: {$ref: "#/components/schemas/Image"}}}
    Job:
      description: The job.
      content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
    Pushed:
      description: What the tag now names.
      content: {application/json: {schema: {$ref: "#/components/schemas/Pushed"}}}
    Inspected:
      description: What is there.
      content: {application/json: {schema: {$ref: "#/components/schemas/Inspected"}}}
    Progress:
      description: Lines of `progress`, then one with the `result` or the `error`. The status is 200.
      content: {application/x-ndjson: {schema: {type: object, minProperties: 1, maxProperties: 1}}}
    Problem:
      description: Why the call failed.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}

  schemas:
    Name:
      type: string
      pattern: "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
    Path:
      description: An absolute path on the service's host.
      type: string
    Size:
      description: Bytes, or text such as 512M or 1.5G, in powers of 1024. Replies give bytes.
      oneOf: [{type: integer, format: int64}, {type: string}, {type: "null"}]
    Duration:
      description: Seconds, or text such as 90s or 1h30m. Replies give seconds.
      oneOf: [{type: integer, format: int64}, {type: string}, {type: "null"}]
    DurationText:
      description: Seconds, or text such as 90s or 1h30m.
      type: string
    Time: {type: string, format: date-time}
    Format: {type: string, enum: [raw, qcow2, vdi, vmdk, vhd, vhdx]}
    Controller: {type: string, enum: [nvme, scsi, sata]}
    Engine: {type: string, enum: [auto, whp, kvm, soft]}
    Firmware: {type: string, enum: [bios, uefi]}
    Rtc: {type: string, enum: [utc, local]}
    Nic: {type: string, enum: [virtio, e1000]}
    Profile: {type: string, enum: [linux, windows, macos]}
    OnReboot: {type: string, enum: [restart, stop]}
    Network: {type: string, enum: [nat, none]}
    State:
      description: A broken VM has a record that cannot be read, and shows no settings.
      type: string
      enum: [stopped, starting, running, paused, saving, saved, removing, broken]

    Role: {type: string, enum: [read-only, operator, admin]}
    Token:
      type: object
      required: [name, role, created]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        role: {$ref: "#/components/schemas/Role"}
        created: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/Time"}
        secret: {type: string}
        folders: {type: array, items: {$ref: "#/components/schemas/Path"}, description: That it may share.}
        ports: {type: string, description: "That it may publish on, as FIRST-LAST."}
    Event:
      type: object
      required: [type, time]
      properties:
        type:
          type: string
          enum: [state, change, refused, gap]
          description: |
            A VM's new state; a call that changed something; what a guest was not allowed to reach;
            or that events were missed, so that the follower should list afresh.
        time: {$ref: "#/components/schemas/Time"}
        vm: {$ref: "#/components/schemas/Name"}
        state: {type: string, description: 'As a VM has it, or "removed".'}
        reason: {type: object, properties: {code: {type: string}, message: {type: string}}}
        by: {type: string, description: The token's name.}
        method: {type: string}
        path: {type: string}
        name:
          type: string
          description: From the call's body; or the name that a guest asked for, or had the address from.
        fields: {type: array, items: {type: string}, description: The members of the call's body.}
        status: {type: integer}
        protocol: {type: string, examples: [tcp, udp, icmp, dns]}
        address: {type: string}
        port: {type: integer}
        cause: {type: string, examples: [no_rule, private, closed, limit]}
    Problem:
      type: object
      required: [type, title, status, code, detail]
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer, minimum: 400, maximum: 599}
        code:
          description: Stable, for programs. A later release may add codes.
          anyOf: [{$ref: "#/components/schemas/ErrorCode"}, {type: string}]
        detail: {type: string, description: "The cause and the remedy, for people."}
    ErrorCode:
      type: string
      enum:
        - agent_lost
        - agent_too_old
        - already_running
        - archive_too_new
        - backing_not_allowed
        - bad_certificate
        - bad_reply
        - cancelled
        - channel_failed
        - channel_silent
        - checksum_mismatch
        - checksum_missing
        - copy_failed
        - cpu_feature_missing
        - damaged
        - damaged_archive
        - damaged_image
        - damaged_record
        - download_failed
        - engine_failed
        - engine_unavailable
        - exec_failed
        - file_in_use
        - file_not_found
        - file_unavailable
        - firmware_missing
        - forbidden
        - foreign_pipe
        - gpu_busy
        - gpu_failed
        - gpu_mismatch
        - gpu_refused
        - gpu_stream
        - gpu_unavailable
        - guest_file_unavailable
        - headers_too_large
        - host_failure
        - host_full
        - host_refused
        - identity_failed
        - image_busy
        - image_changed
        - image_exists
        - image_not_found
        - internal
        - invalid_config
        - invalid_cpu_feature
        - invalid_field
        - invalid_file
        - invalid_firmware
        - invalid_kernel
        - invalid_machine
        - invalid_name
        - invalid_request
        - io_error
        - job_not_found
        - malformed_json
        - memory_too_small
        - method_not_allowed
        - missing_field
        - network_exists
        - network_in_use
        - network_not_found
        - newer_record
        - no_agent
        - no_boot_disk
        - no_engine
        - no_entropy
        - no_gpu
        - no_keyboard
        - no_listener
        - no_screen
        - no_service
        - no_space
        - no_state_folder
        - no_token
        - not_bootable
        - not_installed
        - out_of_memory
        - out_of_resources
        - pci_slot_unavailable
        - pci_window_full
        - permission_denied
        - port_unavailable
        - recipe_failed
        - recipe_not_found
        - recipe_unavailable
        - registry_denied
        - reseed_failed
        - route_not_found
        - selftest_failed
        - share_failed
        - snapshot_exists
        - snapshot_not_found
        - spawn_failed
        - state_damaged
        - state_invalid
        - state_mismatch
        - state_too_large
        - state_too_new
        - state_truncated
        - timed_out
        - token_exists
        - token_not_found
        - too_large
        - too_many_connections
        - too_many_layers
        - too_many_requests
        - too_many_slots
        - too_many_snapshots
        - too_many_tokens
        - unauthorized
        - unknown_field
        - unknown_image
        - unsupported_image
        - untrusted_service
        - upgrade_required
        - usage
        - vm_exists
        - vm_not_found
        - volume_in_use
        - volume_not_found
        - worker_failed
        - worker_gone
        - worker_too_old
        - worker_unreachable
        - wrong_state

    Disk:
      type: object
      required: [file]
      properties:
        file: {$ref: "#/components/schemas/Path"}
        controller:
          description: If left out, nvme, or sata for a CD-ROM drive or the `macos` profile.
          oneOf: [{$ref: "#/components/schemas/Controller"}, {type: "null"}]
        cache:
          description: Use the host's cache rather than direct I/O.
          type: [boolean, "null"]
          default: false
        format:
          $ref: "#/components/schemas/Format"
          description: Detected once if left out. Only raw and qcow2 can be written.
        readonly: {type: boolean, default: false}
        cdrom:
          description: >-
            A read-only CD-ROM drive, on sata unless the controller is scsi. If left out, true for
            a file whose name ends in .iso.
          type: boolean

    Port: {type: integer, minimum: 1, maximum: 65535}
    Forward:
      type: object
      required: [guest_port]
      properties:
        protocol: {type: string, enum: [tcp, udp], default: tcp}
        host_address: {type: string, maxLength: 64, default: 127.0.0.1, description: IPv4 or IPv6.}
        host_port: {type: integer, minimum: 0, maximum: 65535, default: 0, description: 0 is any.}
        guest_port: {$ref: "#/components/schemas/Port"}
        granted:
          description: >-
            Forks and clones leave this forward out. The service sets it for a token that was
            granted the port.
          type: boolean

    Join:
      type: object
      required: [network]
      properties:
        network: {$ref: "#/components/schemas/Name"}
        aliases:
          description: More names that the other members find it by. Forks and clones leave them out.
          type: array
          maxItems: 16
          items: {$ref: "#/components/schemas/Name"}

    NamedNetwork:
      type: object
      required: [name, subnet, members]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        subnet: {type: string}
        members:
          type: array
          items:
            type: object
            required: [vm, address]
            properties:
              vm: {$ref: "#/components/schemas/Name"}
              address: {type: string}

    Share:
      type: object
      required: [folder, mount_point]
      properties:
        folder: {$ref: "#/components/schemas/Path"}
        mount_point:
          description: An absolute path in the guest.
          type: string
          minLength: 1
          maxLength: 1023
        readonly: {type: boolean, default: false}
        within:
          $ref: "#/components/schemas/Path"
          description: >-
            A real path that the folder must lie in whenever it is opened. The service sets it for
            a token that was granted the folder.

    VolumeMount:
      type: object
      required: [name, mount_point]
      properties:
        name: {$ref: "#/components/schemas/Name", description: In lower case.}
        mount_point:
          description: An absolute path in the guest.
          type: string
          minLength: 1
          maxLength: 1023
        readonly: {type: boolean, default: false}

    Volume:
      type: object
      required: [name, used, vms]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        used: {type: integer, format: int64, description: Bytes on the host's disk.}
        vms: {type: array, items: {$ref: "#/components/schemas/Name"}, description: Those that have it.}

    Space:
      type: object
      required: [items, used, free]
      properties:
        items:
          type: array
          items:
            type: object
            required: [kind, used, own]
            properties:
              kind: {type: string, examples: [image, vm, volume, warm, downloads, blobs, standalone]}
              name: {type: string}
              used: {type: integer, format: int64, description: "Bytes, with the files that it shares."}
              own: {type: integer, format: int64, description: Bytes that nothing else shares.}
        used: {type: integer, format: int64, description: "Bytes in all, with each file counted once."}
        free: {type: integer, format: int64}

    Pruning:
      type: object
      required: [images, volumes, freed]
      properties:
        images: {type: array, items: {$ref: "#/components/schemas/Name"}}
        volumes: {type: array, items: {$ref: "#/components/schemas/Name"}}
        freed: {type: integer, format: int64, description: Bytes.}

    Program:
      description: What a command and a job have in common.
      type: object
      properties:
        command:
          description: >-
            A program and its arguments. No shell reads them. It is required without `entrypoint`.
          type: array
          maxItems: 4096
          items: {type: string, maxLength: 131072}
        entrypoint:
          description: >-
            In a guest from a container image, `command` follows the image's entrypoint, and the
            image's own command stands in for an empty one. Other guests then run a shell.
          type: boolean
          default: false
        env:
          type: object
          maxProperties: 4096
          additionalProperties: {type: string, maxLength: 131072}
        user:
          description: USER or USER:GROUP, by name or number. If left out, a container image's, or root.
          type: string
          minLength: 1
          maxLength: 256
        directory:
          description: If left out, a container image's, or the user's home.
          type: string
          minLength: 1
          maxLength: 4096
        hand_over:
          description: Paths in the guest that are first given to the user, with all that is in them.
          type: array
          maxItems: 64
          items: {type: string, minLength: 1, maxLength: 4096}
        timeout:
          $ref: "#/components/schemas/Duration"
          description: Then it gets SIGTERM, and SIGKILL three seconds later.

    Command:
      allOf:
        - $ref: "#/components/schemas/Program"
        - type: object
          properties:
            stdin: {type: string}
            encoding:
              description: Of stdin, stdout and stderr. In text, U+FFFD stands for what is not UTF-8.
              type: string
              enum: [text, base64]
              default: text

    JobRequest:
      allOf:
        - $ref: "#/components/schemas/Program"
        - type: object
          properties:
            terminal: {type: boolean, default: false, description: "Give it a terminal, and keep its input open."}
            interactive: {type: boolean, default: false, description: Keep its input open.}

    JobId: {type: string, pattern: "^[0-9a-f]{12}$"}
    Job:
      type: object
      required: [id, vm, state, command, started, terminal, detached]
      properties:
        id: {$ref: "#/components/schemas/JobId"}
        vm: {$ref: "#/components/schemas/Name"}
        state: {type: string, enum: [running, exited]}
        command: {type: array, items: {type: string}, description: A long one is cut short.}
        started: {$ref: "#/components/schemas/Time"}
        terminal: {type: boolean}
        detached: {type: boolean, description: Otherwise it ends with the client that started it.}
        exit_code: {type: integer, description: "This and the rest are as in Outcome, once it has exited."}
        signal: {type: integer}
        timed_out: {type: boolean}

    Outcome:
      type: object
      required: [exit_code, timed_out, truncated, stdout, stderr]
      properties:
        exit_code: {type: integer, description: "128 plus the signal, or 124 after a timeout."}
        signal: {type: integer, description: Linux's number of the signal that ended it.}
        timed_out: {type: boolean}
        truncated:
          description: An output was cut off, at 16 MiB or because the token had no memory left.
          type: boolean
        stdout: {type: string}
        stderr: {type: string}

    PermanentSettings:
      description: Given when a VM is created, and never changed.
      type: object
      properties:
        image:
          description: >-
            A stored image's name or a file's absolute path. The boot disk is a copy-on-write
            overlay on it.
          type: string
        user_data:
          description: For cloud-init. Never shown.
          type: string
          maxLength: 262144
          writeOnly: true
        user_data_base64:
          description: Instead of user_data, such as for gzip. Never shown.
          type: string
          maxLength: 393216
          writeOnly: true
        ssh_keys:
          description: Public keys for the image's default user, one on a line.
          type: array
          maxItems: 64
          items: {type: string, maxLength: 65536}

    MachineSettings:
      description: Can change while the VM is stopped; `engine`, by itself, also while it is saved.
      type: object
      properties:
        cpus: {type: [integer, "null"], minimum: 1, maximum: 64, description: "Default: 1."}
        memory: {$ref: "#/components/schemas/Size", description: "From 4M to 252G. Default: 1G."}
        engine:
          description: "What runs the vCPUs. Default: auto."
          oneOf: [{$ref: "#/components/schemas/Engine"}, {type: "null"}]
        cpu_features:
          description: Features, or levels such as x86-64-v3, to turn on or off.
          type: [object, "null"]
          maxProperties: 64
          additionalProperties: {type: [boolean, "null"]}
        controller:
          description: "For the boot disk. Default: nvme."
          oneOf: [{$ref: "#/components/schemas/Controller"}, {type: "null"}]
        cache:
          description: "Use the host's cache for the boot disk, not direct I/O. Default: false."
          type: [boolean, "null"]
        disk_size:
          $ref: "#/components/schemas/Size"
          description: Grows the boot disk. From 1M to 64T.
        disks:
          description: More disks, written in place.
          type: [array, "null"]
          maxItems: 14
          items: {$ref: "#/components/schemas/Disk"}
        allow_backing:
          description: >-
            An absolute path. Backing files that disk images name are followed only inside this
            folder.
          type: [string, "null"]
        kernel: {type: [string, "null"], description: An absolute path. Replaces the image's own.}
        initrd: {type: [string, "null"], description: An absolute path.}
        append:
          description: The kernel's command line. Replaces the image's own.
          type: [string, "null"]
          maxLength: 2047
        firmware:
          description: >-
            Boots through SeaBIOS or OVMF instead of a kernel. With neither this nor a kernel,
            the first start picks from the disks.
          oneOf: [{$ref: "#/components/schemas/Firmware"}, {type: "null"}]
        gpu:
          description: >-
            Adds a display, and Vulkan compute on a GPU of the host: `auto` for the fastest, an
            index or part of a name from `GET /v1/host`, or `none`. `auto` takes a software device
            if there is no other, which `worker.gpu.kind` shows.
          type: [string, "null"]
          minLength: 1
          maxLength: 255
        gpu_memory:
          $ref: "#/components/schemas/Size"
          description: The most GPU memory that the guest may hold. From 16M to 256G.
        profile:
          description: >-
            The machine that a system expects. `windows` and `macos` boot through UEFI, have no
            virtio devices and no agent, and are created with 2 vCPUs and 4 GiB unless told
            otherwise. Default: linux.
          oneOf: [{$ref: "#/components/schemas/Profile"}, {type: "null"}]
        keyboard:
          description: >-
            A PS/2 keyboard and mouse. On for `windows` and `macos`, and set when a VM that boots
            through firmware is created.
          type: [boolean, "null"]
        rtc:
          description: The time that the clock shows. It is `local` for `windows`, and otherwise `utc`.
          oneOf: [{$ref: "#/components/schemas/Rtc"}, {type: "null"}]
        nic:
          description: The network card. It is `virtio` for `linux`, and otherwise `e1000`.
          oneOf: [{$ref: "#/components/schemas/Nic"}, {type: "null"}]
        nic_slot:
          description: The card's PCI slot, by which Linux names it. Usually 5.
          type: [integer, "null"]
          minimum: 1
          maximum: 24
        mac:
          description: The card's address, such as 08:00:27:12:34:56. Otherwise it follows from the VM's id.
          type: [string, "null"]
          minLength: 1
          maxLength: 17
        smbios:
          description: What the machine calls itself. The keys are manufacturer, product, serial and board.
          type: [object, "null"]
          maxProperties: 16
          propertyNames: {type: string, enum: [manufacturer, product, serial, board]}
          additionalProperties: {type: [string, "null"], minLength: 1, maxLength: 64}
        smc_key:
          description: For `macos`, adds an Apple SMC that holds these 64 bytes. Never shown.
          type: [string, "null"]
          maxLength: 1024
          writeOnly: true
        on_reboot:
          description: "What a guest's reboot does. Default: restart."
          oneOf: [{$ref: "#/components/schemas/OnReboot"}, {type: "null"}]
        cloud_init:
          description: >-
            Attach a NoCloud seed. If unset, a VM gets one when it boots from its disk or has user
            data or keys.
          type: [boolean, "null"]
        network:
          description: "With `none` it has only the networks that it joins, or else no card. Default: nat."
          oneOf: [{$ref: "#/components/schemas/Network"}, {type: "null"}]

    LiveSettings:
      description: Can change at any time, and can differ in a fork.
      type: object
      properties:
        publish:
          description: Ports of the host that lead to the guest.
          type: [array, "null"]
          maxItems: 1024
          items: {$ref: "#/components/schemas/Forward"}
        allow_host:
          description: Ports of the host's loopback that are open at 10.0.2.2.
          type: [array, "null"]
          maxItems: 256
          items: {$ref: "#/components/schemas/Port"}
        allow_net:
          description: >-
            If there is any, the guest reaches only these. Each is an address, a range, a name or
            *.domain, with optional ports.
          type: [array, "null"]
          maxItems: 256
          items:
            type: string
            minLength: 1
            maxLength: 400
            examples: [192.0.2.1, 10.0.0.0/8, "example.com:443", "*.example.com:80,443"]
        join:
          description: The named networks that it is on.
          type: [array, "null"]
          maxItems: 8
          items: {$ref: "#/components/schemas/Join"}
        idle_save:
          $ref: "#/components/schemas/Duration"
          description: >-
            Once it has had no caller and no command for this long, the VM is saved with the reason
            `idle`. Its ports stay open, and the next caller or command restores it. From 1s to 3650d.
        shares:
          description: Folders of the host that the guest mounts.
          type: [array, "null"]
          maxItems: 64
          items: {$ref: "#/components/schemas/Share"}
        volumes:
          description: Named folders that the service keeps. A VM has up to 64 of these and shares together.
          type: [array, "null"]
          maxItems: 64
          items: {$ref: "#/components/schemas/VolumeMount"}
        labels:
          type: [object, "null"]
          maxProperties: 256
          additionalProperties: {type: [string, "null"], maxLength: 4096}
        autostart:
          description: Start it when the host boots.
          type: [boolean, "null"]
        ttl:
          $ref: "#/components/schemas/Duration"
          description: >-
            Once the host has been awake this long since it was set, the VM is stopped and removed.
            If that would drop a saved guest or writes to its `disks`, it stays, as `expired`.
            From 1s to 3650d.

    Settings:
      allOf:
        - $ref: "#/components/schemas/MachineSettings"
        - $ref: "#/components/schemas/LiveSettings"

    VmRequest:
      allOf:
        - type: object
          required: [name]
          properties:
            name: {$ref: "#/components/schemas/Name"}
        - $ref: "#/components/schemas/PermanentSettings"
        - $ref: "#/components/schemas/MachineSettings"
        - $ref: "#/components/schemas/LiveSettings"

    ForkRequest:
      allOf:
        - type: object
          required: [name]
          properties:
            name: {$ref: "#/components/schemas/Name"}
            snapshot: {$ref: "#/components/schemas/Name"}
            share_gpu_memory:
              type: boolean
              default: false
              description: |
                Use one copy of the GPU memory that is only read, with the snapshot's other forks
                that ask for this. Only for guests that trust each other, and not on Windows.
        - $ref: "#/components/schemas/LiveSettings"

    ForkManyRequest:
      allOf:
        - type: object
          required: [names]
          properties:
            names:
              type: array
              minItems: 1
              maxItems: 256
              items: {$ref: "#/components/schemas/Name"}
            snapshot: {$ref: "#/components/schemas/Name"}
            share_gpu_memory: {type: boolean, default: false, description: As in ForkRequest.}
        - $ref: "#/components/schemas/LiveSettings"

    CloneRequest:
      allOf:
        - type: object
          required: [name]
          properties:
            name: {$ref: "#/components/schemas/Name"}
            snapshot: {$ref: "#/components/schemas/Name"}
        - $ref: "#/components/schemas/LiveSettings"

    Vm:
      allOf:
        - $ref: "#/components/schemas/VmStatus"
        - $ref: "#/components/schemas/PermanentSettings"
        - $ref: "#/components/schemas/MachineSettings"
        - $ref: "#/components/schemas/LiveSettings"

    VmStatus:
      type: object
      required: [name, state]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        state: {$ref: "#/components/schemas/State"}
        warnings:
          description: Only in the reply to an appliance's import, what had no counterpart in Berth.
          type: array
          items: {type: string}
        id: {type: string, format: uuid}
        created: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/Time"}
        snapshot:
          $ref: "#/components/schemas/Name"
          description: The snapshot that its current state descends from.
        forked_from:
          description: The names that they had at the time.
          type: object
          required: [vm]
          properties:
            vm: {$ref: "#/components/schemas/Name"}
            snapshot: {$ref: "#/components/schemas/Name"}
        frozen_files:
          description: Files of its disks that must not change, and lack the guest's latest writes.
          type: array
          items: {type: string}
        detected_firmware:
          $ref: "#/components/schemas/Firmware"
          description: What the disks were found to need; `firmware` overrides it.
        reason:
          description: Why it is stopped, paused or broken, or was saved by the service itself.
          type: object
          required: [code, message]
          properties:
            code:
              type: string
              examples: [power_off, reboot, panic, triple_fault, killed, failed, worker_lost,
                         requested, saved, host_failure, state_damaged, host_shutdown,
                         damaged_record, newer_record, expired, idle]
            message: {type: string}
            console:
              description: The serial log's last lines, once it is stopped.
              type: array
              items: {type: string}
        ports:
          description: While it is running, paused or saved as idle, publish with the host's actual ports.
          type: array
          items: {$ref: "#/components/schemas/Forward"}
        addresses:
          description: In the networks that it has joined.
          type: array
          items:
            type: object
            required: [network, ipv4, ipv6]
            properties:
              network: {$ref: "#/components/schemas/Name"}
              ipv4: {type: string}
              ipv6: {type: string}
        worker:
          description: While it is running or paused.
          type: object
          required: [pid, engine]
          properties:
            pid: {type: integer}
            engine: {type: string, enum: [whp, kvm, soft]}
            confinement: {type: array, items: {type: string}, description: The measures in force.}
            engine_notice:
              type: string
              description: Why `auto` passed over the host's hypervisor, if that is broken.
            reboots: {type: integer}
            gpu: {$ref: "#/components/schemas/Gpu"}

    Removal:
      type: object
      required: [dropped]
      properties:
        dropped:
          description: A sentence for each thing that `force` dropped.
          type: array
          items: {type: string}

    Selftest:
      type: object
      required: [engines]
      properties:
        engines:
          type: array
          items:
            type: object
            required: [name, available]
            properties:
              name: {type: string}
              available: {type: boolean}
              reason: {type: string, description: Why it is not available.}
              passed: {type: boolean}
              exit_ns: {type: integer, format: int64, description: A write to a port that no device has.}
              wakeups_per_second:
                type: integer
                description: Of two halted vCPUs that interrupt each other in turn.
              first_touch_ns:
                type: integer
                format: int64
                description: The first write to a page of 4 KiB.
              fallbacks: {type: array, items: {$ref: "#/components/schemas/Fallback"}}
              guests:
                type: array
                items:
                  type: object
                  required: [name, result]
                  properties:
                    name: {type: string}
                    result: {type: string, enum: [pass, fail, not_run]}
                    detail: {type: string}
        host:
          type: object
          properties:
            oversleep_ns: {type: integer, format: int64, description: How late a short sleep ends.}
            checks:
              type: array
              items:
                type: object
                required: [name, result]
                properties:
                  name: {type: string}
                  result: {type: string, enum: [pass, fail]}
                  detail: {type: string}

    Fallback:
      description: Something that a hypervisor runs without, as it failed on this host.
      type: object
      required: [name, effect, reason]
      properties:
        name: {type: string, examples: [dirty-tracking, x2apic]}
        effect: {type: string}
        reason: {type: string}

    Bundle:
      description: For people to read. What the objects without a schema hold may change.
      type: object
      required: [time, host, system, cpuid, selftest, crashes]
      properties:
        time: {$ref: "#/components/schemas/Time"}
        host: {type: object, additionalProperties: true, description: "As Host, without its folder."}
        system: {type: object, additionalProperties: true}
        cpuid: {type: array, items: {type: string}}
        hypervisor: {type: object, additionalProperties: true}
        daemon: {type: object, additionalProperties: true}
        worker: {type: object, additionalProperties: true}
        verdict: {type: object, additionalProperties: true}
        selftest: {$ref: "#/components/schemas/Selftest"}
        selftest_ms: {type: integer, format: int64}
        crashes:
          description: Of workers, oldest first.
          type: array
          items: {type: object, additionalProperties: true}

    Gpu:
      type: object
      required: [name, driver, kind, memory]
      properties:
        name: {type: string}
        driver: {type: string}
        kind: {type: string, enum: [discrete, integrated, virtual, other, software]}
        memory: {type: integer, format: int64, description: In bytes.}
        index: {type: integer, description: "This and the rest are in the host's list only."}
        default: {type: boolean, description: Whether `auto` picks it.}
        usable: {type: boolean}
        reason: {type: string, description: Why it is not usable.}
        engine_problem: {type: string, description: "Why only the soft engine can use it, if so."}

    Snapshot:
      type: object
      required: [name, created, has_memory, current, size]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        parent: {$ref: "#/components/schemas/Name"}
        created: {$ref: "#/components/schemas/Time"}
        has_memory: {type: boolean}
        current: {type: boolean, description: The VM's current state descends from this one.}
        size: {type: integer, format: int64, description: The bytes that it adds to its parent.}
        pause_ms: {type: number, description: The longest that the guest stood still for it.}

    Verdict:
      type: object
      required: [files, size, damage]
      properties:
        files: {type: integer}
        size: {type: integer, format: int64}
        damage:
          type: array
          items:
            type: object
            required: [file, code, message, present, snapshots]
            properties:
              file: {type: string}
              code: {type: string}
              message: {type: string}
              present: {type: boolean, description: The VM needs it as it is now.}
              snapshots: {type: array, items: {$ref: "#/components/schemas/Name"}}

    Credentials:
      description: For the registry of `reference`. They are not kept.
      type: object
      properties:
        username: {type: string, maxLength: 1024}
        password: {type: string, maxLength: 32768}
        identity_token: {type: string, maxLength: 32768}

    RegistryPlace:
      type: object
      required: [reference]
      properties:
        reference:
          description: HOST/REPOSITORY:TAG. An operator may name only the service's `operator_registries`.
          type: string
          minLength: 1
          maxLength: 640
        credentials: {$ref: "#/components/schemas/Credentials"}
        proxy: {type: string, maxLength: 1024, description: As in ImageRequest.}
        no_proxy: {type: string, maxLength: 8192}

    PushRequest:
      type: object
      required: [target]
      properties:
        target: {$ref: "#/components/schemas/RegistryPlace"}

    VmPushRequest:
      allOf:
        - $ref: "#/components/schemas/PushRequest"
        - type: object
          properties:
            with_memory:
              description: Without it, a VM is refused if it or one of its snapshots has memory.
              type: boolean
              default: false

    Pushed:
      type: object
      required: [reference, digest, size, sent]
      properties:
        reference: {type: string}
        digest: {type: string, description: Of the manifest.}
        size: {type: integer, format: int64, description: Bytes of all its blobs.}
        sent: {type: integer, format: int64, description: Bytes of those that the registry lacked.}

    InspectRequest:
      type: object
      required: [source]
      properties:
        source: {$ref: "#/components/schemas/RegistryPlace"}

    Inspected:
      type: object
      required: [kind, digest]
      properties:
        kind: {type: string, enum: [vm, image]}
        digest: {type: string}

    PullRequest:
      allOf:
        - $ref: "#/components/schemas/InspectRequest"
        - type: object
          properties:
            name: {$ref: "#/components/schemas/Name", description: "If left out, the one that it had."}
            copy:
              description: Give it an identity of its own, as a fork has.
              type: boolean
              default: false
            engine: {oneOf: [{$ref: "#/components/schemas/Engine"}, {type: "null"}], description: "Default: auto."}
        - $ref: "#/components/schemas/LiveSettings"

    ApplianceRequest:
      description: It has either `file` or `url`.
      type: object
      additionalProperties: false
      properties:
        name: {$ref: "#/components/schemas/Name", description: In place of the appliance's own.}
        file: {$ref: "#/components/schemas/Path"}
        url: {type: string, minLength: 1, maxLength: 4095, description: For admins only.}
        checksum:
          description: "Of what `url` names: sha256:HEX, sha512:HEX or the URL of a list of sums."
          type: string
          minLength: 1
          maxLength: 8192
        proxy: {type: string, maxLength: 1024, description: For admins only.}
        no_proxy: {type: string, maxLength: 8192, description: For admins only.}
        allow_backing:
          $ref: "#/components/schemas/Path"
          description: A folder besides the file's own in which its disks may be.

    ImageRequest:
      type: object
      properties:
        name:
          $ref: "#/components/schemas/Name"
          description: Required, except with `reference`, from which one is then made.
        reference:
          description: >-
            A source: a container image in a registry, such as python:3.13. An operator may name
            only the service's `operator_registries`.
          type: string
          minLength: 1
          maxLength: 640
        credentials: {$ref: "#/components/schemas/Credentials"}
        recipe: {$ref: "#/components/schemas/Name", description: "A source: a recipe to run."}
        file: {$ref: "#/components/schemas/Path", description: "A source: a disk file, container archive or exported image."}
        url:
          description: "A source: an http or https URL, or a built-in name such as ubuntu."
          type: string
          minLength: 1
          maxLength: 8192
        checksum:
          description: For `url` only. sha256:HEX, sha512:HEX, or the URL of a list that names the file.
          type: string
          minLength: 1
          maxLength: 8192
        proxy:
          description: For the download. Left out, the service's own applies. For admins.
          type: string
          maxLength: 1024
        no_proxy:
          description: Hosts to reach directly, separated by commas. For admins.
          type: string
          maxLength: 8192
        vm: {$ref: "#/components/schemas/Name", description: "A source: a stopped VM."}
        format: {$ref: "#/components/schemas/Format", description: Detected if left out.}
        allow_backing: {type: [string, "null"], description: An absolute path.}

    Image:
      type: object
      required: [name, source, created, format, size, used, has_kernel]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        source:
          description: The request's source field, with its value.
          type: object
          additionalProperties: {type: string}
        created: {$ref: "#/components/schemas/Time"}
        format: {$ref: "#/components/schemas/Format"}
        size: {type: integer, format: int64, description: Bytes as a guest sees them.}
        used: {type: integer, format: int64, description: Bytes on the host's disk.}
        has_kernel: {type: boolean, description: It boots directly.}
        append: {type: string}
        digest: {type: string, description: Of the manifest or index that a registry gave.}
        private_to:
          description: >-
            The users and tokens that have pulled it with credentials. If it is there, only they and
            admins may show it, export it or make a VM of it, and others' lists lack `container`.
          type: array
          items: {type: string}
        container:
          description: What a container image says of its commands.
          type: object
          properties:
            entrypoint: {type: array, items: {type: string}}
            command: {type: array, items: {type: string}}
            env: {type: array, items: {type: string}, description: Each is NAME=VALUE.}
            user: {type: string}
            directory: {type: string}
        warnings:
          description: >-
            Parts of a committed disk that Berth could not clean, so that deleted files and host
            keys may remain there.
          type: array
          items: {type: string}

    ImageLine:
      type: object
      minProperties: 1
      maxProperties: 1
      properties:
        progress:
          type: object
          required: [message]
          properties:
            message: {type: string}
            done: {type: integer, format: int64, description: Bytes.}
            total: {type: integer, format: int64}
        result: {$ref: "#/components/schemas/Image"}
        error: {$ref: "#/components/schemas/Problem"}

    Host:
      type: object
      required: [version, pid, system, state_folder, free_space, memory, cpu, engines]
      properties:
        version: {type: string}
        pid: {type: integer}
        system: {type: string}
        caller:
          type: object
          properties: {name: {type: string}, role: {$ref: "#/components/schemas/Role"}}
        listen:
          type: object
          description: The HTTPS listener, and the hash of its key as curl's --pinnedpubkey takes it.
          properties: {url: {type: string}, pin: {type: string}}
        state_folder: {type: string}
        free_space: {type: integer, format: int64, description: Bytes free in the state folder.}
        memory: {type: integer, format: int64}
        memory_limit: {type: integer, format: int64, description: What running and paused VMs may have together.}
        cpu:
          type: object
          required: [threads]
          properties:
            threads: {type: integer}
            vendor: {type: string}
            brand: {type: string}
            design: {type: string, examples: [Raptor Lake, Zen 4]}
            levels: {type: array, items: {type: string}}
            features:
              description: What guests get by default.
              type: array
              items: {type: string}
        engines:
          type: array
          items:
            type: object
            required: [name, usable]
            properties:
              name: {type: string}
              usable: {type: boolean}
              reason: {type: string}
              tried: {$ref: "#/components/schemas/Time", description: When a hypervisor had its trial.}
              provisional:
                type: boolean
                description: A busy host may be the cause of its verdict, so it will be tried again.
              fallbacks: {type: array, items: {$ref: "#/components/schemas/Fallback"}}
        relax_confinement: {type: string, description: "The service's setting, as far as it has an effect."}
        gpus: {type: array, items: {$ref: "#/components/schemas/Gpu"}}
        gpu_problem: {type: string, description: "Why no GPU is usable, if none is."}
        gpu_access_problem: {type: string, description: "Why the service cannot open a card, if so."}
        auto_engine: {type: string, description: Absent if none is usable.}
