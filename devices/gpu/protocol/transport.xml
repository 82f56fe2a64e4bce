<?xml version="1.0" encoding="UTF-8"?>
<!-- What the protocol has beyond Vulkan, in the notation of Khronos's vk.xml. -->
<registry>
  <types>
    <type category="struct" name="VkCommandStreamDescriptionMESA">
      <member><type>uint32_t</type> <name>resourceId</name></member>
      <member><type>size_t</type> <name>offset</name></member>
      <member><type>size_t</type> <name>size</name></member>
    </type>
    <type category="struct" name="VkCommandStreamDependencyMESA">
      <member><type>uint32_t</type> <name>srcCommandStream</name></member>
      <member><type>uint32_t</type> <name>dstCommandStream</name></member>
    </type>
    <type category="struct" name="VkRingCreateInfoMESA">
      <member values="1000384000"><type>VkStructureType</type> <name>sType</name></member>
      <member>const <type>void</type>* <name>pNext</name></member>
      <member><type>uint32_t</type> <name>flags</name></member>
      <member><type>uint32_t</type> <name>resourceId</name></member>
      <member><type>size_t</type> <name>offset</name></member>
      <member><type>size_t</type> <name>size</name></member>
      <member><type>uint64_t</type> <name>idleTimeout</name></member>
      <member><type>size_t</type> <name>headOffset</name></member>
      <member><type>size_t</type> <name>tailOffset</name></member>
      <member><type>size_t</type> <name>statusOffset</name></member>
      <member><type>size_t</type> <name>bufferOffset</name></member>
      <member><type>size_t</type> <name>bufferSize</name></member>
      <member><type>size_t</type> <name>extraOffset</name></member>
      <member><type>size_t</type> <name>extraSize</name></member>
    </type>
    <type category="struct" name="VkDeviceQueueTimelineInfoMESA" structextends="VkDeviceQueueInfo2">
      <member values="1000384005"><type>VkStructureType</type> <name>sType</name></member>
      <member>const <type>void</type>* <name>pNext</name></member>
      <member><type>uint32_t</type> <name>ringIdx</name></member>
    </type>
    <type category="struct" name="VkRingMonitorInfoMESA" structextends="VkRingCreateInfoMESA">
      <member values="1000384006"><type>VkStructureType</type> <name>sType</name></member>
      <member>const <type>void</type>* <name>pNext</name></member>
      <member><type>uint32_t</type> <name>maxReportingPeriodMicroseconds</name></member>
    </type>
    <type category="struct" name="VkRingPriorityInfoMESA" structextends="VkRingCreateInfoMESA">
      <member values="1000384007"><type>VkStructureType</type> <name>sType</name></member>
      <member>const <type>void</type>* <name>pNext</name></member>
      <member><type>int32_t</type> <name>priority</name></member>
    </type>
  </types>
  <commands>
    <command>
      <proto><type>void</type> <name>vkSetReplyCommandStreamMESA</name></proto>
      <param>const <type>VkCommandStreamDescriptionMESA</type>* <name>pStream</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkExecuteCommandStreamsMESA</name></proto>
      <param><type>uint32_t</type> <name>streamCount</name></param>
      <param len="streamCount">const <type>VkCommandStreamDescriptionMESA</type>* <name>pStreams</name></param>
      <param len="streamCount" optional="true">const <type>size_t</type>* <name>pReplyPositions</name></param>
      <param><type>uint32_t</type> <name>dependencyCount</name></param>
      <param len="dependencyCount">const <type>VkCommandStreamDependencyMESA</type>* <name>pDependencies</name></param>
      <param><type>uint32_t</type> <name>flags</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkCreateRingMESA</name></proto>
      <param><type>uint64_t</type> <name>ring</name></param>
      <param>const <type>VkRingCreateInfoMESA</type>* <name>pCreateInfo</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkDestroyRingMESA</name></proto>
      <param><type>uint64_t</type> <name>ring</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkNotifyRingMESA</name></proto>
      <param><type>uint64_t</type> <name>ring</name></param>
      <param><type>uint32_t</type> <name>seqno</name></param>
      <param><type>uint32_t</type> <name>flags</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkSubmitVirtqueueSeqnoMESA</name></proto>
      <param><type>uint64_t</type> <name>ring</name></param>
      <param><type>uint64_t</type> <name>seqno</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkWaitVirtqueueSeqnoMESA</name></proto>
      <param><type>uint64_t</type> <name>seqno</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkWaitRingSeqnoMESA</name></proto>
      <param><type>uint64_t</type> <name>ring</name></param>
      <param><type>uint64_t</type> <name>seqno</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkRestoreHollowBERTH</name></proto>
      <param><type>uint64_t</type> <name>parent</name></param>
      <param><type>uint32_t</type> <name>type</name></param>
      <param><type>uint64_t</type> <name>id</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkRestoreQueryBERTH</name></proto>
      <param><type>VkQueryPool</type> <name>queryPool</name></param>
      <param><type>uint32_t</type> <name>query</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkRestoreAddressBERTH</name></proto>
      <param><type>VkDeviceMemory</type> <name>memory</name></param>
      <param><type>uint32_t</type> <name>slot</name></param>
    </command>
    <command>
      <proto><type>void</type> <name>vkRestoreWorkingMemoryBERTH</name></proto>
      <param><type>uint64_t</type> <name>id</name></param>
    </command>
  </commands>
</registry>
