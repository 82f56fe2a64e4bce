<?xml version="1.0" encoding="UTF-8"?>
<!-- Extensions that are newer than Debian 13's vk.xml and spirv.h, in the notation of the first.
     Each capability also has its number. -->
<registry>
  <types>
    <type category="struct" name="VkPhysicalDeviceShaderBfloat16FeaturesKHR"
          structextends="VkPhysicalDeviceFeatures2,VkDeviceCreateInfo">
      <member values="1000141000"><type>VkStructureType</type> <name>sType</name></member>
      <member><type>void</type>* <name>pNext</name></member>
      <member><type>VkBool32</type> <name>shaderBFloat16Type</name></member>
      <member><type>VkBool32</type> <name>shaderBFloat16DotProduct</name></member>
      <member><type>VkBool32</type> <name>shaderBFloat16CooperativeMatrix</name></member>
    </type>
    <type category="struct" name="VkPhysicalDeviceShaderFloat8FeaturesEXT"
          structextends="VkPhysicalDeviceFeatures2,VkDeviceCreateInfo">
      <member values="1000567000"><type>VkStructureType</type> <name>sType</name></member>
      <member><type>void</type>* <name>pNext</name></member>
      <member><type>VkBool32</type> <name>shaderFloat8</name></member>
      <member><type>VkBool32</type> <name>shaderFloat8CooperativeMatrix</name></member>
    </type>
  </types>
  <extensions>
    <extension name="VK_KHR_shader_bfloat16" number="142">
      <require><type name="VkPhysicalDeviceShaderBfloat16FeaturesKHR"/></require>
    </extension>
    <extension name="VK_EXT_shader_float8" number="568">
      <require><type name="VkPhysicalDeviceShaderFloat8FeaturesEXT"/></require>
    </extension>
  </extensions>
  <spirvcapabilities>
    <spirvcapability name="BFloat16TypeKHR" number="5116">
      <enable feature="shaderBFloat16Type" requires="VK_KHR_shader_bfloat16"/>
    </spirvcapability>
    <spirvcapability name="BFloat16DotProductKHR" number="5117">
      <enable feature="shaderBFloat16DotProduct" requires="VK_KHR_shader_bfloat16"/>
    </spirvcapability>
    <spirvcapability name="BFloat16CooperativeMatrixKHR" number="5118">
      <enable feature="shaderBFloat16CooperativeMatrix" requires="VK_KHR_shader_bfloat16"/>
    </spirvcapability>
    <spirvcapability name="Float8EXT" number="4212">
      <enable feature="shaderFloat8" requires="VK_EXT_shader_float8"/>
    </spirvcapability>
    <spirvcapability name="Float8CooperativeMatrixEXT" number="4213">
      <enable feature="shaderFloat8CooperativeMatrix" requires="VK_EXT_shader_float8"/>
    </spirvcapability>
  </spirvcapabilities>
</registry>
